#include "tools/agent/device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace rocemu::clients::agent {
namespace {

ibv_gid gid_of(const Address& address) {
  ibv_gid gid{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}};
  std::memcpy(std::span{gid.raw}.last(address.ip().size()).data(), address.ip().data(), address.ip().size());
  return gid;
}

}  // namespace

TestedDevice::TestedDevice(const std::string& own, const std::string& tester)
    : own_address{own, 0},
      tester_address{tester, 0},
      cm_contexts_{rdma_get_devices(nullptr), rdma_free_devices} {
  for (ibv_context* const* each = cm_contexts_.get(); each != nullptr && *each != nullptr; ++each) {
    if (find_gid(*each)) return;
  }
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list};
  for (ibv_device* const* each = list.get(); each != nullptr && *each != nullptr; ++each) {
    own_context_.reset(ibv_open_device(*each));
    if (own_context_ && find_gid(own_context_.get())) return;
  }
  throw std::runtime_error{fmt::format("no RDMA device here has {} as a RoCEv2 GID", own)};
}

bool TestedDevice::find_gid(ibv_context* context) {
  check(ibv_query_device(context, &attributes_), "ibv_query_device");
  const ibv_gid wanted = gid_of(own_address);
  for (unsigned port = 1; port <= attributes_.phys_port_cnt; ++port) {
    link_.port = static_cast<std::uint8_t>(port);
    const auto gids = static_cast<unsigned>(std::min(query_port(context, link_.port).gid_tbl_len, 256));
    for (unsigned index = 0; index < gids; ++index) {
      ibv_gid_entry entry{};
      if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0 || entry.gid_type != IBV_GID_TYPE_ROCE_V2 ||
          !std::ranges::equal(entry.gid.raw, wanted.raw))
        continue;
      link_.gid_index = static_cast<std::uint8_t>(index);
      context_ = context;
      return true;
    }
  }
  return false;
}

void TestedDevice::require_cm() const {
  if (own_context_) throw Unsupported{"rdma_cm does not know the device"};
}

std::string TestedDevice::name() const {
  return fmt::format(
      "{} port {}, firmware {}", ibv_get_device_name(context_->device), link_.port,
      std::string_view{attributes_.fw_ver, strnlen(attributes_.fw_ver, sizeof attributes_.fw_ver)});
}

std::vector<std::uint32_t> TestedDevice::mtus() const {
  std::vector<std::uint32_t> all;
  const int active = query_port(context_, link_.port).active_mtu;
  for (int code = IBV_MTU_256; code <= active; ++code) all.push_back(128U << static_cast<unsigned>(code));
  return all;
}

int TestedDevice::reads() const {
  return std::min({attributes_.max_qp_rd_atom, attributes_.max_qp_init_rd_atom, 255});
}

unsigned TestedDevice::access() const {
  return attributes_.atomic_cap != IBV_ATOMIC_NONE ? kRemoteAccess
                                                   : IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
}

bool TestedDevice::has_type_2_mws() const {
  return (attributes_.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) !=
         0;
}

ibv_gid TestedDevice::tester_gid() const { return gid_of(tester_address); }

}  // namespace rocemu::clients::agent
