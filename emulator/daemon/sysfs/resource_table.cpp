#include "emulator/daemon/sysfs/resource_table.hpp"

#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <algorithm>

#include "emulator/daemon/control/client_identity.hpp"

namespace rocemu::sysfs {
namespace {

/// The kernel's number for the type of QP 1, which verbs does not have.
constexpr unsigned kManagementQpType = 1;

/// In the order of the kernel's numbers for them.
constexpr auto kCmStates =
    std::to_array<std::string_view>({"IDLE", "ADDR_QUERY", "ADDR_RESOLVED", "ROUTE_QUERY", "ROUTE_RESOLVED",
                                     "CONNECT", "DISCONNECT", "ADDR_BOUND", "LISTEN", "DEVICE_REMOVAL"});

/// Leaves out a field that is null or missing.
template <typename Value>
void put_field(NetlinkReply& reply, rdma_nldev_attr type, const Json& resource, const char* field) {
  if (const auto found = resource.find(field); found != resource.end() && !found->is_null())
    reply.put<Value>(type, found->template get<Value>());
}

void put_address(NetlinkReply& reply, rdma_nldev_attr type, const std::string& address, std::uint16_t port) {
  sockaddr_storage storage{};
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (inet_pton(AF_INET, address.c_str(), &v4.sin_addr) == 1) std::memcpy(&storage, &v4, sizeof v4);
  if (inet_pton(AF_INET6, address.c_str(), &v6.sin6_addr) == 1) std::memcpy(&storage, &v6, sizeof v6);
  reply.put<sockaddr_storage>(type, storage);
}

void describe_qp(const Json& qp, NetlinkReply& reply) {
  if (const unsigned type = qp.at("type"); type != IBV_QPT_UD && type != kManagementQpType) {
    put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_RQPN, qp, "remote_qpn");
    put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_RQ_PSN, qp, "rq_psn");
    put_field<std::uint8_t>(reply, RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, qp, "migration_state");
  }
  put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_SQ_PSN, qp, "sq_psn");
  put_field<std::uint8_t>(reply, RDMA_NLDEV_ATTR_RES_TYPE, qp, "type");
  put_field<std::uint8_t>(reply, RDMA_NLDEV_ATTR_RES_STATE, qp, "state");
}

void describe_cm_id(const Json& id, NetlinkReply& reply) {
  if (id.at("qpn") != 0) {
    put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_LQPN, id, "qpn");
    put_field<std::uint8_t>(reply, RDMA_NLDEV_ATTR_RES_TYPE, id, "type");
  }
  put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_PS, id, "port_space");
  const auto* state = std::ranges::find(kCmStates, id.at("state").get<std::string>());
  reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_RES_STATE, static_cast<std::uint8_t>(state - kCmStates.begin()));
  put_address(reply, RDMA_NLDEV_ATTR_RES_SRC_ADDR, id.at("address"), id.at("service"));
  // For an id with no peer, Linux gives the wildcard of the id's own IP version.
  const Json wildcard = id.at("address").get<std::string>().find(':') != std::string::npos ? "::" : "0.0.0.0";
  put_address(reply, RDMA_NLDEV_ATTR_RES_DST_ADDR, id.at("peer").is_null() ? wildcard : id.at("peer"),
              id.at("peer_service"));
}

}  // namespace

ResourceTable::ResourceTable(Json report, std::uint32_t port_count, uid_t viewer) {
  for (std::uint32_t port = 1; port <= port_count; ++port)
    by_kind_["qp"].push_back(
        {{"number", 1}, {"port", port}, {"type", kManagementQpType}, {"state", IBV_QPS_RTS}, {"sq_psn", 0}});
  for (Json& resource : report.at("resources")) {
    if (resource.at("uid") != viewer && !daemon::is_operator(viewer)) continue;
    ++pd_users_[resource.value("pdn", Json{})];
    for (const char* field : {"cqn", "send_cqn", "receive_cqn"}) ++cq_users_[resource.value(field, Json{})];
    std::vector<Json>& list = by_kind_[resource.at("kind")];
    list.push_back(std::move(resource));
  }
}

std::span<const Json> ResourceTable::all(const ResourceKind& kind) const {
  const auto found = by_kind_.find(kind.name);
  return found != by_kind_.end() ? found->second : std::span<const Json>{};
}

void ResourceTable::describe(const ResourceKind& kind, const Json& resource, NetlinkReply& reply) const {
  put_field<std::uint32_t>(reply, kind.number, resource, "number");
  put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_PDN, resource, "pdn");
  put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_PID, resource, "pid");
  if (!resource.contains("pid")) reply.put_text(RDMA_NLDEV_ATTR_RES_KERN_NAME, "ib_core");
  if (resource.value("port", 0) != 0)
    put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_PORT_INDEX, resource, "port");

  if (kind.name == "pd" || kind.name == "cq") {
    const std::map<Json, std::uint64_t>& users = kind.name == "pd" ? pd_users_ : cq_users_;
    const auto found = users.find(resource.at("number"));
    reply.put<std::uint64_t>(RDMA_NLDEV_ATTR_RES_USECNT, found != users.end() ? found->second : 0);
    put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_CTXN, resource, "context");
  }
  // Only the kernel's own PDs have such a key.
  if (kind.name == "pd") reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_RES_LOCAL_DMA_LKEY, 0);
  if (kind.name == "cq") {
    put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_CQE, resource, "cqe");
    reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_DEV_DIM, 0);
  }
  if (kind.name == "mr") {
    for (const auto key : {RDMA_NLDEV_ATTR_RES_LKEY, RDMA_NLDEV_ATTR_RES_RKEY})
      put_field<std::uint32_t>(reply, key, resource, "key");
    put_field<std::uint64_t>(reply, RDMA_NLDEV_ATTR_RES_MRLEN, resource, "length");
  }
  if (kind.name == "qp") describe_qp(resource, reply);
  if (kind.name == "cm_id") describe_cm_id(resource, reply);
  if (kind.name == "srq") describe_srq(resource, reply);
}

// The SRQ's QPs are given as ranges of numbers, and only as many as fit into a message.
void ResourceTable::describe_srq(const Json& srq, NetlinkReply& reply) const {
  constexpr std::size_t kMostRanges = 16;
  reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_RES_TYPE, srq.at("cqn").is_null() ? IBV_SRQT_BASIC : IBV_SRQT_XRC);
  put_field<std::uint32_t>(reply, RDMA_NLDEV_ATTR_RES_CQN, srq, "cqn");
  std::vector<std::pair<std::uint32_t, std::uint32_t>> ranges;
  for (const Json& qp : by_kind_.at("qp")) {
    if (qp.value("srqn", Json{}) != srq.at("number")) continue;
    const std::uint32_t qpn = qp.at("number");
    if (ranges.empty() || ranges.back().second + 1 != qpn) ranges.emplace_back(qpn, qpn);
    ranges.back().second = qpn;
  }
  reply.nest(RDMA_NLDEV_ATTR_RES_QP, [&] {
    for (const auto& range : std::span{ranges}.first(std::min(ranges.size(), kMostRanges))) {
      reply.nest(RDMA_NLDEV_ATTR_RES_QP_ENTRY, [&] {
        if (range.first == range.second)
          return reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_RES_LQPN, range.first);
        reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_MIN_RANGE, range.first);
        reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_MAX_RANGE, range.second);
      });
    }
  });
}

}  // namespace rocemu::sysfs
