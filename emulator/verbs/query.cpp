// What a device and its port say about themselves.
#include <endian.h>
#include <net/if.h>

#include <bit>
#include <cstring>

#include "emulator/verbs/context.hpp"
#include "emulator/verbs/convert.hpp"
#include "emulator/verbs/device_list.hpp"
#include "emulator/verbs/operations.hpp"

namespace rocemu::verbs {
namespace {

/// The locally administered prefix of the devices' MAC addresses. Programs special-case real vendors.
constexpr std::uint32_t kVendorId = 0x02'007F;
constexpr std::uint16_t kDefaultPkey = 0xFFFF;

ibv_device_attr device_attributes(ibv_context* context) {
  const __be64 guid = htobe64(Device::of(context->device).guid);
  return {.fw_ver = ROCEMU_VERSION,
          .node_guid = guid,
          .sys_image_guid = guid,
          .max_mr_size = ~std::uint64_t{0},
          .page_size_cap = 0xFFFF'F000,
          .vendor_id = kVendorId,
          .max_qp = abi::kMaxQps,
          .max_qp_wr = abi::kMaxWorkRequests,
          .device_cap_flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
                              IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                              IBV_DEVICE_RC_RNR_NAK_GEN,
          .max_sge = abi::kMaxSegments,
          .max_sge_rd = abi::kMaxSegments,
          .max_cq = abi::kMaxCqs,
          .max_cqe = abi::kMaxCompletions,
          .max_mr = abi::kMaxRegions,
          .max_pd = abi::kMaxDomains,
          .max_qp_rd_atom = abi::kMaxReadsAndAtomics,
          .max_res_rd_atom = abi::kMaxReadsAndAtomics * abi::kMaxQps,
          .max_qp_init_rd_atom = abi::kMaxReadsAndAtomics,
          .atomic_cap = IBV_ATOMIC_HCA,
          .max_mcast_grp = abi::kMaxGroups,
          .max_mcast_qp_attach = abi::kMaxGroupMembers,
          .max_total_mcast_qp_attach = abi::kMaxGroups * abi::kMaxGroupMembers,
          .max_ah = abi::kMaxAddressHandles,
          .max_srq = abi::kMaxSrqs,
          .max_srq_wr = abi::kMaxWorkRequests,
          .max_srq_sge = abi::kMaxSegments,
          .max_pkeys = abi::kPkeyTableSize,
          .local_ca_ack_delay = abi::kAckDelay,
          .phys_port_cnt = 1};
}

abi::QueryPort::Reply ask_port(ibv_context* context, std::uint32_t port) {
  check_port(port);
  return Context::of(context).call(abi::QueryPort{});
}

ibv_port_attr port_attributes(const abi::QueryPort::Reply& port) {
  constexpr std::uint8_t kOneLane = 1;
  constexpr std::uint8_t k25GbitsPerLane = 32;
  constexpr std::uint8_t kDisabled = 3;
  constexpr std::uint8_t kLinkUp = 5;
  return {.state = port.is_up != 0 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
          .max_mtu = IBV_MTU_4096,
          .active_mtu = to_verbs_mtu(port.mtu),
          .gid_tbl_len = abi::kGidTableSize,
          .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
          .max_msg_sz = 1U << 31U,
          .bad_pkey_cntr = port.pkey_violations,
          .qkey_viol_cntr = port.qkey_violations,
          .pkey_tbl_len = abi::kPkeyTableSize,
          .max_vl_num = 1,
          .active_width = kOneLane,
          .active_speed = k25GbitsPerLane,
          .phys_state = port.is_up != 0 ? kLinkUp : kDisabled,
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
  if (index >= abi::kGidTableSize) throw abi::Refusal{EINVAL, "the GID index is beyond gid_tbl_len"};
}

void check_entry_format(std::uint32_t flags, std::size_t entry_size) {
  if (flags != 0 || entry_size < sizeof(ibv_gid_entry)) throw abi::Refusal{EINVAL, "flags must be 0"};
}

ibv_gid_entry gid_entry(const abi::QueryPort::Reply& port, std::uint32_t index) {
  return {.gid = std::bit_cast<ibv_gid>(port.gids.at(index)),
          .gid_index = index,
          .port_num = abi::kPortNumber,
          .gid_type = IBV_GID_TYPE_ROCE_V2,
          .ndev_ifindex = if_nametoindex(abi::interface_for_programs(port.interface))};
}

}  // namespace

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes, std::size_t size) {
  return status_of("ibv_query_port",
                   [&] { copy_out(port_attributes(ask_port(context, port)), attributes, size); });
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* attributes, std::size_t size) {
  ibv_device_attr_ex ours{.orig_attr = device_attributes(context), .phys_port_cnt_ex = 1};
  ours.device_cap_flags_ex = ours.orig_attr.device_cap_flags;
  copy_out(ours, attributes, size);
  return 0;
}

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  *device_attr = device_attributes(context);
  return 0;
}

// The header hides this one behind a macro. Its callers know the structure only as far as `flags`.
int(ibv_query_port)(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

// Programs walk the whole table, so an unused slot is a zero GID and no error.
int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return sign_of(__func__, [&] {
    check_gid_index(static_cast<std::uint32_t>(index));
    *gid = std::bit_cast<ibv_gid>(ask_port(context, port_num).gids.at(static_cast<std::size_t>(index)));
  });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t entry_size) {
  bool is_unused = false;
  const int error = status_of("ibv_query_gid_ex", [&] {
    check_entry_format(flags, entry_size);
    check_gid_index(gid_index);
    const abi::QueryPort::Reply port = ask_port(context, port_num);
    is_unused = port.gids.at(gid_index) == abi::Gid{};
    if (!is_unused) copy_out(gid_entry(port, gid_index), entry, entry_size);
  });
  return is_unused ? ENODATA : error;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t entry_size) {
  std::uint32_t count = 0;
  const int error = status_of("ibv_query_gid_table", [&] {
    check_entry_format(flags, entry_size);
    const abi::QueryPort::Reply port = ask_port(context, abi::kPortNumber);
    for (std::uint32_t index = 0; index < port.gid_count; ++index) {
      if (port.gids.at(index) == abi::Gid{}) continue;
      if (count == max_entries) throw abi::Refusal{EINVAL, "max_entries is too small for the table"};
      copy_out(gid_entry(port, index), reinterpret_cast<std::byte*>(entries) + (count++ * entry_size),
               entry_size);
    }
  });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}

// Private to rdma-core, but ibv_devinfo and pyverbs call it.
extern "C" int ibv_query_gid_type(ibv_context* /*context*/, std::uint8_t port_num, unsigned index,
                                  int* type) {
  return sign_of(__func__, [&] {
    constexpr int kSysfsRoceV2 = 1;
    check_port(port_num);
    check_gid_index(index);
    *type = kSysfsRoceV2;
  });
}

int ibv_query_pkey(ibv_context* /*context*/, std::uint8_t port_num, int index, __be16* pkey) {
  return sign_of(__func__, [&] {
    check_port(port_num);
    if (index != 0) throw abi::Refusal{EINVAL, "the P_Key index is beyond pkey_tbl_len"};
    *pkey = htobe16(kDefaultPkey);
  });
}

int ibv_get_pkey_index(ibv_context* /*context*/, std::uint8_t port_num, __be16 pkey) {
  return sign_of(__func__, [&] {
    check_port(port_num);
    if (be16toh(pkey) != kDefaultPkey) throw abi::Refusal{ENOENT, "the only P_Key is 0xffff"};
  });
}
