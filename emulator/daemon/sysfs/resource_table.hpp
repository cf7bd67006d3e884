// The objects on one device, as `rdma resource` asks for them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/daemon/sysfs/netlink_message.hpp"
#include "emulator/os/json.hpp"

namespace rocemu::sysfs {

/// The names and numbers that netlink has for one kind of object.
struct ResourceKind {
  std::string_view name;
  rdma_nldev_command command;
  rdma_nldev_attr table;
  rdma_nldev_attr entry;
  rdma_nldev_attr number;
};

/// In the order of Linux's summary.
inline constexpr auto kResourceKinds = std::to_array<ResourceKind>({
    {"pd", RDMA_NLDEV_CMD_RES_PD_GET, RDMA_NLDEV_ATTR_RES_PD, RDMA_NLDEV_ATTR_RES_PD_ENTRY,
     RDMA_NLDEV_ATTR_RES_PDN},
    {"cq", RDMA_NLDEV_CMD_RES_CQ_GET, RDMA_NLDEV_ATTR_RES_CQ, RDMA_NLDEV_ATTR_RES_CQ_ENTRY,
     RDMA_NLDEV_ATTR_RES_CQN},
    {"qp", RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_ATTR_RES_QP, RDMA_NLDEV_ATTR_RES_QP_ENTRY,
     RDMA_NLDEV_ATTR_RES_LQPN},
    {"cm_id", RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_ATTR_RES_CM_ID, RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY,
     RDMA_NLDEV_ATTR_RES_CM_IDN},
    {"mr", RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_ATTR_RES_MR, RDMA_NLDEV_ATTR_RES_MR_ENTRY,
     RDMA_NLDEV_ATTR_RES_MRN},
    {"ctx", RDMA_NLDEV_CMD_RES_CTX_GET, RDMA_NLDEV_ATTR_RES_CTX, RDMA_NLDEV_ATTR_RES_CTX_ENTRY,
     RDMA_NLDEV_ATTR_RES_CTXN},
    {"srq", RDMA_NLDEV_CMD_RES_SRQ_GET, RDMA_NLDEV_ATTR_RES_SRQ, RDMA_NLDEV_ATTR_RES_SRQ_ENTRY,
     RDMA_NLDEV_ATTR_RES_SRQN},
});

class ResourceTable {
 public:
  /// Takes the daemon's report, and keeps what `viewer` may see.
  ResourceTable(Json report, std::uint32_t port_count, uid_t viewer);

  std::span<const Json> all(const ResourceKind& kind) const;
  /// Adds the attributes that Linux gives for such an object.
  void describe(const ResourceKind& kind, const Json& resource, NetlinkReply& reply) const;

 private:
  void describe_srq(const Json& srq, NetlinkReply& reply) const;

  std::map<std::string, std::vector<Json>, std::less<>> by_kind_;
  /// How many objects use each PD and each CQ, by its number.
  std::map<Json, std::uint64_t> pd_users_;
  std::map<Json, std::uint64_t> cq_users_;
};

}  // namespace rocemu::sysfs
