#include "emulator/daemon/control/run_handler.hpp"

#include "emulator/daemon/monitor/client_cursor.hpp"
#include "emulator/daemon/monitor/json.hpp"

namespace rocemu::daemon {
namespace {

using RunRequests = RequestSet<abi::OpenRuledCalls, abi::JudgeCall, abi::ReportToRun, abi::FinishRun>;

Json record_of(const abi::ReportToRun& report, pid_t sender) {
  Json stacks = Json::array();
  for (const abi::ReportedStack& stack : report.stacks) {
    if (stack.role.front() != '\0')
      stacks.push_back({{"role", abi::text_in(stack.role)}, {"frames", abi::text_in(stack.frames)}});
  }
  return {{"kind", "report"},
          {"topic", report.topic},
          {"check", report.check},
          {"pid", sender},
          {"site", report.site},
          {"number", report.number},
          {"subject", abi::text_in(report.subject)},
          {"text", abi::text_in(report.text)},
          {"stacks", stacks}};
}

}  // namespace

bool RunHandler::serve(const ControlRequest& request) {
  return RunRequests::visit(request, [this](const auto& body) { handle(body); });
}

void RunHandler::handle(const abi::OpenRuledCalls& /*request*/) {
  socket_.reply_with_descriptor(services_.call_rules.file());
}

void RunHandler::handle(const abi::JudgeCall& request) {
  std::string_view name;
  for (const Adapter& adapter : services_.adapters) {
    if (adapter.device.guid() == request.guid) name = adapter.device.name();
  }
  socket_.reply(services_.call_rules.judge(request, name));
}

void RunHandler::handle(const abi::ReportToRun& request) {
  const auto bits = static_cast<std::uint32_t>(request.check);
  if (request.topic == abi::ReportToRun::Topic::kFinding &&
      !(std::has_single_bit(bits) && abi::kAllChecks.has(request.check)))
    throw abi::ErrnoError{EINVAL, "there is no such check"};
  if (request.topic != abi::ReportToRun::Topic::kCrash && request.stacks[0].role.front() == '\0')
    throw abi::ErrnoError{EINVAL, "the report has no call stack"};
  if (!services_.monitor.send_to_run(request.run, to_text(record_of(request, socket_.client().pid))))
    throw abi::ErrnoError{ENOENT, "its `rocemu run` has ended"};
  socket_.reply(abi::Done{});
}

void RunHandler::handle(const abi::FinishRun& request) {
  socket_.pause();
  services_.schedule(finish(request.run, socket_.lifetime()));
}

// Tasks run only once the clients that have gone are examined, so only the live ones are left to count.
IncrementalTask RunHandler::finish(abi::RunId run, std::weak_ptr<const void> lifetime) {
  if (lifetime.expired()) co_return;
  const ControlServices& services = services_;
  const std::shared_ptr<DeviceUsage> usage = services.monitor.usage_of(run);
  ClientCursor cursor{{.viewer = socket_.client().user, .services = services}};
  while (!usage->has_moved_data && cursor.next_connection() != nullptr) {
    const ClientContext* client = cursor.connection()->client_context();
    if (client == nullptr || client->usage() != usage) continue;
    while (const transport::QueuePair* pair = cursor.next_qp()) {
      usage->count(*pair);
      co_yield kCostOfVisit;
    }
  }
  services.monitor.send_to_run(run, to_text({{"kind", "traffic"},
                                             {"opened_device", usage->has_opened_device},
                                             {"connected_qp", usage->has_connected_qp},
                                             {"moved_data", usage->has_moved_data}}));
  if (lifetime.expired()) co_return;
  socket_.reply(abi::Done{});
  socket_.resume();
}

}  // namespace rocemu::daemon
