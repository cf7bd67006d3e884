#include "tools/rocemu/run_trace.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include "emulator/os/log.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {

RunTrace::RunTrace(const RunCommand& run, std::string daemon_socket)
    : daemon_socket_{std::move(daemon_socket)} {
  if (!run.is_quiet) failures_.emplace();
  if (!failures_ && run.checks.is_default()) return;
  RemoteDaemon daemon{{.socket = daemon_socket_}};
  if (!run.checks.is_default())
    verdict_.emplace(run.checks, daemon.report(abi::Report::Subject::kRules).at("seed"), run.is_quiet);
  trace_ = daemon.open(abi::OpenTrace{.run = verdict_ ? verdict_->id() : abi::RunId::kNone});
}

std::optional<std::string> RunTrace::variable() const {
  return verdict_ ? std::optional{verdict_->variable(daemon_socket_)} : std::nullopt;
}

void RunTrace::read_pending() {
  while (trace_) {
    const std::optional<std::vector<Json>> records = read_trace(trace_, MSG_DONTWAIT);
    if (!records && errno != EAGAIN) trace_.reset();
    if (!records) return;
    for (const Json& record : *records) {
      if (failures_ && record.contains("cause")) failures_->print(record);
      if (verdict_) verdict_->take(record);
    }
  }
}

void RunTrace::read_last() {
  if (trace_) await_last_records();
  read_pending();
}

int RunTrace::conclude(int command_status) const {
  return verdict_ ? verdict_->conclude(command_status) : command_status;
}

// The daemon answers only after it has examined the programs that have exited, so their stalls are in the
// trace by then. A verdict is worth a longer wait, since the run fails without one.
void RunTrace::await_last_records() try {
  const timeval limit{.tv_sec = verdict_ ? 30 : 1};
  os::ControlClient daemon{daemon_socket_};
  setsockopt(daemon.socket().get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  daemon.call(abi::FinishRun{.run = verdict_ ? verdict_->id() : abi::RunId::kNone});
  while (verdict_ && !verdict_->has_all_records() && trace_) {
    pollfd arrival{.fd = trace_.get(), .events = POLLIN};
    if (poll(&arrival, 1, static_cast<int>(limit.tv_sec) * 1000) <= 0) return;
    read_pending();
  }
} catch (const std::exception& error) {
  os::log(os::LogLevel::kDebug, fmt::format("the last records may be missing: {}", error.what()));
}

}  // namespace rocemu::command
