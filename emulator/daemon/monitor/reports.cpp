#include "emulator/daemon/monitor/reports.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/monitor/counters_report.hpp"
#include "emulator/daemon/monitor/incident_list.hpp"
#include "emulator/daemon/monitor/qp_list.hpp"
#include "emulator/daemon/monitor/resource_list.hpp"
#include "emulator/daemon/monitor/status_report.hpp"

namespace rocemu::daemon {
namespace {

IncrementalTask write_rules(const fabric::RuleSet& rules, JsonFile& out) {
  Json list = Json::array();
  for (const fabric::RuleSet::Entry& entry : rules.entries())
    list.push_back({{"id", entry.id},
                    {"rule", entry.rule.text},
                    {"matches", entry.matches},
                    {"hits", entry.hits},
                    {"overflows", entry.overflows}});
  out.add_fields({{"seed", rules.seed()}, {"rules", list}});
  co_return;
}

}  // namespace

IncrementalTask write_report(const ReportQuery& query, JsonFile& out) {
  switch (query.request.subject) {
    using enum abi::Report::Subject;
    case kStatus: return write_status(query, out);
    case kCounters: return write_counters(query, out);
    case kQps:
    case kBusyQps: return write_qps(query, out);
    case kIncidents: return write_incidents(query, out);
    case kResources: return write_resources(query, out);
    case kRules: return write_rules(query.services.rules, out);
  }
  throw abi::ErrnoError{EINVAL, "no such report"};
}

}  // namespace rocemu::daemon
