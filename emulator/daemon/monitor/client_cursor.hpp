// Iterates over the daemon's clients and their objects, across the suspensions of a report.
#pragma once

#include <cstdint>
#include <functional>

#include "emulator/daemon/control/control_connection.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

/// Visits only the connections that the viewer may see. It keeps its position as numbers and not as pointers,
/// so connections and objects may come and go between its steps.
class ClientCursor {
 public:
  explicit ClientCursor(const ReportQuery& query)
      : connections_{query.services.connections}, viewer_{query.viewer} {}

  /// Null at the end.
  const ControlConnection* next_connection();
  /// A number that no other connection has.
  std::uint64_t number() const { return number_; }
  /// The current connection. Null once it has been freed.
  const ControlConnection* connection() const;

  // These step through the current connection's objects. They are null at the end, and once it has ended.
  const transport::QueuePair* next_qp();
  const rdmacm::Id* next_id();
  void restart_objects();

 private:
  const ControlConnections& connections_;
  uid_t viewer_;
  std::uint64_t number_ = 0;
  abi::Handle qp_{};
  CmClient::IdCursor id_;
};

/// Returns the cost of the visit.
using QpVisitor =
    std::function<Cost(const device::Context&, const transport::QueuePair&, const ClientIdentity&)>;

/// Visits the QPs that the query selects and its viewer may see. An XRC QP that processes share is visited
/// once.
IncrementalTask visit_qps(const ReportQuery& query, QpVisitor visit);

}  // namespace rocemu::daemon
