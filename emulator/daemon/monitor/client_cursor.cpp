#include "emulator/daemon/monitor/client_cursor.hpp"

#include <set>
#include <utility>

namespace rocemu::daemon {

const ControlConnection* ClientCursor::next_connection() {
  restart_objects();
  for (auto next = connections_.upper_bound(number_); next != connections_.end(); ++next) {
    number_ = next->first;
    if (next->second.owner().is_visible_to(viewer_)) return &next->second;
  }
  return nullptr;
}

void ClientCursor::restart_objects() {
  qp_ = {};
  id_ = {};
}

const transport::QueuePair* ClientCursor::next_qp() {
  const ClientContext* client = connection() != nullptr ? connection()->client_context() : nullptr;
  return client != nullptr ? client->context().next_qp(qp_) : nullptr;
}

const rdmacm::Id* ClientCursor::next_id() {
  return connection() != nullptr ? connection()->cm().next_id(id_) : nullptr;
}

const ControlConnection* ClientCursor::connection() const {
  const auto found = connections_.find(number_);
  return found != connections_.end() ? &found->second : nullptr;
}

IncrementalTask visit_qps(const ReportQuery& query, QpVisitor visit) {
  std::set<std::pair<const device::Device*, wire::Qpn>> shared;
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    const ClientContext* client = cursor.connection()->client_context();
    if (client == nullptr) continue;
    const device::Device& device = client->context().device();
    if (query.request.guid != 0 && query.request.guid != device.guid()) continue;
    while (const transport::QueuePair* pair = cursor.next_qp()) {
      const transport::QpContext& qp = pair->context();
      const bool is_wanted = (query.request.qpn == 0 || query.request.qpn == raw(qp.qpn)) &&
                             (qp.type != abi::QpType::kXrcReceive || shared.emplace(&device, qp.qpn).second);
      co_yield is_wanted ? visit(client->context(), *pair, client->owner()) : kCostOfVisit;
    }
  }
}

}  // namespace rocemu::daemon
