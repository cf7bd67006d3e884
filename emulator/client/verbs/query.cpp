// The verbs that query a device, its ports, its GIDs and its P_Keys.
#include <endian.h>
#include <net/if.h>

#include <bit>
#include <cstring>

#include "emulator/abi/capabilities.hpp"
#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/link_speed.hpp"
#include "emulator/abi/raw_packet.hpp"
#include "emulator/client/common/gid_and_mtu.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/device_list.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

ibv_device_attr device_attributes(ibv_context* context) {
  const __be64 guid = htobe64(VerbsDevice::of(context->device).guid);
  const abi::OpenDevice::Reply& info = device_info_of(context);
  const abi::Limits& limits = info.limits;
  const auto as_int = [](std::uint64_t limit) { return static_cast<int>(limit); };
  return {.fw_ver = ROCEMU_VERSION,
          .node_guid = guid,
          .sys_image_guid = guid,
          .max_mr_size = limits.max_mr_size,
          .page_size_cap = 0xFFFF'F000,
          .vendor_id = abi::kVendorId,
          .max_qp = as_int(limits.max_qp),
          .max_qp_wr = as_int(limits.max_qp_wr),
          .device_cap_flags = abi::capabilities(limits),
          .max_sge = as_int(limits.max_sge),
          .max_sge_rd = as_int(limits.max_sge),
          .max_cq = as_int(limits.max_cq),
          .max_cqe = as_int(limits.max_cqe),
          .max_mr = as_int(limits.max_mr),
          .max_pd = as_int(limits.max_pd),
          .max_qp_rd_atom = as_int(limits.max_qp_rd_atom),
          .max_res_rd_atom = as_int(limits.max_qp_rd_atom * limits.max_qp),
          .max_qp_init_rd_atom = as_int(limits.max_qp_init_rd_atom),
          .atomic_cap = IBV_ATOMIC_HCA,
          .max_mw = as_int(limits.max_mw),
          .max_mcast_grp = as_int(limits.max_mcast_grp),
          .max_mcast_qp_attach = as_int(limits.max_mcast_qp_attach),
          .max_total_mcast_qp_attach = as_int(limits.max_mcast_grp * limits.max_mcast_qp_attach),
          .max_ah = as_int(limits.max_ah),
          .max_srq = as_int(limits.max_srq),
          .max_srq_wr = as_int(limits.max_srq_wr),
          .max_srq_sge = as_int(limits.max_srq_sge),
          .max_pkeys = static_cast<std::uint16_t>(info.pkeys.count),
          .local_ca_ack_delay = abi::kAckDelay,
          .phys_port_cnt = static_cast<std::uint8_t>(info.port_count)};
}

ibv_device_attr_ex extended_attributes(ibv_context* context) {
  constexpr unsigned kDatagrams = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
  constexpr unsigned kReliable =
      kDatagrams | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
  constexpr std::uint64_t kNanosecondTicksInKhz = 1'000'000;
  constexpr unsigned kRawPacketQp = 1U << IBV_QPT_RAW_PACKET;
  const abi::Limits& limits = device_info_of(context).limits;
  const ibv_device_attr plain = device_attributes(context);
  return {.orig_attr = plain,
          .odp_caps = {.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                       .per_transport_caps = {.rc_odp_caps = kReliable,
                                              .uc_odp_caps = kDatagrams | IBV_ODP_SUPPORT_WRITE,
                                              .ud_odp_caps = kDatagrams}},
          .completion_timestamp_mask = UINT64_MAX,
          .hca_core_clock = kNanosecondTicksInKhz,
          .device_cap_flags_ex = plain.device_cap_flags,
          .tso_caps = {.max_tso = abi::kMaxTsoPayload, .supported_qpts = kRawPacketQp},
          .rss_caps = {.supported_qpts = kRawPacketQp,
                       .max_rwq_indirection_tables =
                           static_cast<std::uint32_t>(limits.max_rwq_indirection_tables),
                       .max_rwq_indirection_table_size = abi::kMaxIndirectionEntries,
                       .rx_hash_fields_mask = abi::kAllHashFields.bits(),
                       .rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ},
          .max_wq_type_rq = static_cast<std::uint32_t>(limits.max_qp),
          .packet_pacing_caps = {.qp_rate_limit_min = abi::kLeastRateLimit,
                                 .qp_rate_limit_max = abi::kMostRateLimit,
                                 .supported_qpts = 1U << IBV_QPT_RC | 1U << IBV_QPT_UC | 1U << IBV_QPT_UD |
                                                   1U << IBV_QPT_XRC_SEND | 1U << IBV_QPT_XRC_RECV |
                                                   kRawPacketQp},
          .raw_packet_caps = IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_IP_CSUM,
          .cq_mod_caps = {.max_cq_count = UINT16_MAX, .max_cq_period = UINT16_MAX},
          .max_dm_size = limits.max_dm_size,
          .xrc_odp_caps = kReliable & ~unsigned{IBV_ODP_SUPPORT_RECV},
          .phys_port_cnt_ex = plain.phys_port_cnt};
}

abi::QueryPort::Reply ask_port(ibv_context* context, std::uint32_t port) {
  return ucontext_of(context).call(abi::QueryPort{port});
}

void check_port(ibv_context* context, std::uint32_t port) {
  if (port < abi::kFirstPort || port > device_info_of(context).port_count)
    throw abi::ErrnoError{EINVAL, "port_num is " + std::to_string(port) + ", and there is no such port"};
}

std::span<const std::uint16_t> pkeys_of(ibv_context* context, std::uint32_t port) {
  check_port(context, port);
  const abi::PkeyTable& table = device_info_of(context).pkeys;
  return std::span{table.values}.first(table.count);
}

ibv_port_attr port_attributes(const abi::QueryPort::Reply& port, std::size_t pkey_count) {
  const abi::LinkSpeed speed = abi::link_speed_of(port.gbps);
  return {.state = port.is_up != 0 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
          .max_mtu = IBV_MTU_4096,
          .active_mtu = to_verbs_mtu(port.mtu),
          .gid_tbl_len = abi::kGidTableSize,
          .port_cap_flags = abi::kPortCapabilities,
          .max_msg_sz = 1U << 31U,
          .bad_pkey_cntr = port.pkey_violations,
          .qkey_viol_cntr = port.qkey_violations,
          .pkey_tbl_len = static_cast<std::uint16_t>(pkey_count),
          .max_vl_num = 1,
          .active_width = speed.width,
          .active_speed = speed.lane_speed,
          .phys_state = abi::physical_state(port.is_up != 0),
          .link_layer = IBV_LINK_LAYER_ETHERNET,
          .flags = IBV_QPF_GRH_REQUIRED};
}

/// The caller's structure may be from an older or a newer header than ours.
template <typename Struct>
void copy_out(const Struct& ours, void* theirs, std::size_t their_size) {
  std::memset(theirs, 0, their_size);
  std::memcpy(theirs, &ours, std::min(sizeof ours, their_size));
}

void check_gid_index(std::uint32_t index) {
  if (index >= abi::kGidTableSize) throw abi::ErrnoError{EINVAL, "the GID index is beyond gid_tbl_len"};
}

void check_entry_format(std::uint32_t flags, std::size_t entry_size) {
  if (flags != 0 || entry_size < sizeof(ibv_gid_entry)) throw abi::ErrnoError{EINVAL, "flags must be 0"};
}

ibv_gid_entry gid_entry(const abi::QueryPort::Reply& port, std::uint32_t port_number, std::uint32_t index) {
  return {.gid = std::bit_cast<ibv_gid>(port.gids.at(index)),
          .gid_index = index,
          .port_num = port_number,
          .gid_type = IBV_GID_TYPE_ROCE_V2,
          .ndev_ifindex = if_nametoindex(abi::interface_for_programs(port.interface))};
}

}  // namespace

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes, std::size_t size) {
  return errno_from(Verb{"ibv_query_port", context}, [&] {
    copy_out(port_attributes(ask_port(context, port), pkeys_of(context, port).size()), attributes, size);
  });
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* attributes, std::size_t size) {
  return errno_from(Verb{"ibv_query_device_ex", context},
                    [&] { copy_out(extended_attributes(context), attributes, size); });
}

}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return errno_from(Verb{__func__, context}, [&] { *device_attr = device_attributes(context); });
}

// The header hides this one behind a macro. Its callers know the structure only as far as `flags`.
int(ibv_query_port)(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

// Programs walk the whole table, so an unused slot is a zero GID and no error.
int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return zero_or_minus_one(Verb{__func__, context}, [&] {
    check_gid_index(static_cast<std::uint32_t>(index));
    *gid = std::bit_cast<ibv_gid>(ask_port(context, port_num).gids.at(static_cast<std::size_t>(index)));
  });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t entry_size) {
  bool is_unused = false;
  const int error = errno_from(Verb{"ibv_query_gid_ex", context}, [&] {
    check_entry_format(flags, entry_size);
    check_gid_index(gid_index);
    const abi::QueryPort::Reply port = ask_port(context, port_num);
    is_unused = port.gids.at(gid_index) == abi::Gid{};
    if (!is_unused) copy_out(gid_entry(port, port_num, gid_index), entry, entry_size);
  });
  return is_unused ? ENODATA : error;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t entry_size) {
  std::uint32_t count = 0;
  const int error = errno_from(Verb{"ibv_query_gid_table", context}, [&] {
    check_entry_format(flags, entry_size);
    for (std::uint32_t number = abi::kFirstPort; number <= device_info_of(context).port_count; ++number) {
      const abi::QueryPort::Reply port = ask_port(context, number);
      for (std::uint32_t index = 0; index < port.gid_count; ++index) {
        if (port.gids.at(index) == abi::Gid{}) continue;
        if (count == max_entries) throw abi::ErrnoError{EINVAL, "max_entries is too small for the table"};
        copy_out(gid_entry(port, number, index),
                 reinterpret_cast<std::byte*>(entries) + (count++ * entry_size), entry_size);
      }
    }
  });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}

// This function is private to rdma-core, but ibv_devinfo and pyverbs call it.
extern "C" int ibv_query_gid_type(ibv_context* context, std::uint8_t port_num, unsigned index, int* type) {
  return zero_or_minus_one(Verb{__func__, context}, [&] {
    constexpr int kSysfsRoceV2 = 1;
    check_port(context, port_num);
    check_gid_index(index);
    *type = kSysfsRoceV2;
  });
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  return zero_or_minus_one(Verb{__func__, context}, [&] {
    const std::span<const std::uint16_t> pkeys = pkeys_of(context, port_num);
    if (index < 0 || index >= std::ssize(pkeys))
      throw abi::ErrnoError{EINVAL, "the P_Key index is beyond pkey_tbl_len"};
    *pkey = htobe16(pkeys[static_cast<std::size_t>(index)]);
  });
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port_num, __be16 pkey) {
  int index = -1;
  errno_from(Verb{__func__, context}, [&] {
    const std::span<const std::uint16_t> pkeys = pkeys_of(context, port_num);
    const auto found = std::ranges::find(pkeys, be16toh(pkey));
    if (found == pkeys.end()) throw abi::ErrnoError{ENOENT, "the port has no such P_Key"};
    index = static_cast<int>(found - pkeys.begin());
  });
  return index;
}
