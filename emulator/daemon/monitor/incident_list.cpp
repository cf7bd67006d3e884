#include "emulator/daemon/monitor/incident_list.hpp"

#include <unistd.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "emulator/daemon/monitor/client_cursor.hpp"
#include "emulator/daemon/monitor/incident_report.hpp"

namespace rocemu::daemon {
namespace {

/// Collects the incidents that the query selects and its viewer may see, in the order of their times.
class IncidentList {
 public:
  explicit IncidentList(const ReportQuery& query) : query_{query} {
    for (const Adapter& adapter : query.services.adapters) {
      if (adapter.device.guid() == query.request.guid) device_ = adapter.device.name();
    }
  }

  void add(const IncidentRecord& recorded) {
    const diagnosis::Incident& incident = recorded.incident;
    if (recorded.owner.is_visible_to(query_.viewer) && (device_.empty() || device_ == incident.device) &&
        (query_.request.qpn == 0 || query_.request.qpn == raw(incident.qpn)))
      by_time_.emplace(recorded.when, recorded);
  }

  void add_drops(const device::Device& device) {
    ClientIdentity operators;
    operators.user = geteuid();
    const Time now = query_.services.clock();
    for (const diagnosis::Incident& drops : diagnosis::Examiner::drops(device))
      add({drops, operators, std::chrono::system_clock::now() - (now - drops.time)});
  }

  /// The subject is what `Examiner::stall` takes. Returns the cost of examining it.
  Cost add_stall(const ClientIdentity& owner, const auto&... subject) {
    std::optional<diagnosis::Incident> stall = stalls_ < Monitor::kMostRecorded
                                                   ? query_.services.monitor.examiner().stall(subject...)
                                                   : std::nullopt;
    if (!stall) return kCostOfVisit;
    ++stalls_;
    add({std::move(*stall), owner, std::chrono::system_clock::now()});
    return kCostOfRecord;
  }

  IncrementalTask write(JsonFile& out) {
    for (; !by_time_.empty(); by_time_.erase(by_time_.begin())) {
      out.add_element(incident_json(by_time_.begin()->second));
      co_yield kCostOfRecord;
    }
  }

 private:
  const ReportQuery& query_;
  std::string device_;
  std::size_t stalls_ = 0;
  std::multimap<std::chrono::system_clock::time_point, IncidentRecord> by_time_;
};

// The records are read last, so that a stall which turns into a failure meanwhile is not missed.
IncrementalTask collect_and_write(const ReportQuery& query, JsonFile& out) {
  IncidentList incidents{query};
  const QpVisitor examine = [&](const device::Context& context, const transport::QueuePair& pair,
                                const ClientIdentity& owner) {
    return incidents.add_stall(owner, context.device(), pair, query.services.clock());
  };
  for (const Cost cost : visit_qps(query, examine)) co_yield cost;
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    while (const rdmacm::Id* id = cursor.next_id())
      co_yield incidents.add_stall(cursor.connection()->owner(), *id);
  }
  // NOLINTNEXTLINE(modernize-loop-convert): a device may be added meanwhile, which invalidates iterators.
  for (std::size_t index = 0; index < query.services.adapters.size(); ++index) {
    incidents.add_drops(query.services.adapters[index].device);
    co_yield kCostOfRecord;
  }
  const Monitor& monitor = query.services.monitor;
  for (const IncidentRecord& recorded : monitor.recorded()) incidents.add(recorded);
  const std::uint64_t forgotten = monitor.forgotten();
  out.open_array("incidents");
  for (const Cost cost : incidents.write(out)) co_yield cost;
  out.close();
  out.add_fields({{"forgotten", forgotten}});
}

}  // namespace

// The coroutine itself is private to this file, because its frame holds a type that is.
IncrementalTask write_incidents(const ReportQuery& query, JsonFile& out) {
  return collect_and_write(query, out);
}

}  // namespace rocemu::daemon
