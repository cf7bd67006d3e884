#include "emulator/daemon/monitor/qp_list.hpp"

#include <algorithm>

#include "emulator/daemon/monitor/client_cursor.hpp"
#include "emulator/daemon/monitor/qp_report.hpp"

namespace rocemu::daemon {

// A QP's context takes two kilobytes, so the list is bounded.
IncrementalTask write_qps(const ReportQuery& query, JsonFile& out) {
  constexpr std::size_t kMostListed = 1024;
  const bool is_whole = query.request.subject == abi::Report::Subject::kQps;
  std::size_t count = 0;
  const QpVisitor list = [&](const device::Context& context, const transport::QueuePair& pair,
                             const ClientIdentity& owner) {
    const transport::QpCounters& counters = pair.context().diagnostics.counters();
    const bool is_idle =
        counters[transport::Counter::kSentPackets] + counters[transport::Counter::kReceivedPackets] == 0;
    if ((!is_whole && is_idle) || ++count > kMostListed) return kCostOfVisit;
    out.add_element(is_whole ? qp_context(context, pair, owner.pid, query.services.clock())
                             : qp_summary(pair.context(), owner.pid));
    return kCostOfRecord;
  };
  out.open_array("qps");
  for (const Cost cost : visit_qps(query, list)) co_yield cost;
  out.close();
  out.add_fields({{"unlisted", count - std::min(count, kMostListed)}});
}

}  // namespace rocemu::daemon
