// `rocemu conform`, which runs the cases against another implementation of RoCE.
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "emulator/capture/pcap/pcap_file.hpp"
#include "emulator/conformance/live/agent_peer.hpp"
#include "emulator/conformance/live/borrowed_port.hpp"
#include "emulator/conformance/live/own_port.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/random.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/conform_report.hpp"
#include "tools/rocemu/output_file.hpp"
#include "tools/rocemu/processes.hpp"
#include "tools/rocemu/progress.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

using conformance::LivePort;

std::unique_ptr<LivePort> open_tester_port(const ConformCommand& conform) {
  if (conform.socket) return std::make_unique<conformance::BorrowedPort>(*conform.socket, conform.peer);

  return std::make_unique<conformance::OwnPort>(
      dpdk::make_ports(conform.device_options.ports),
      conformance::OwnPort::Settings{conform.peer, conform.peer_mac, conform.device_options.daemon.capture});
}

// The port is served meanwhile, since a simulated design needs clock cycles to come out of its reset.
void run_reset_command(const ConformCommand& conform, const std::string& command, LivePort& port) {
  constexpr std::chrono::seconds kLongestReset{120};
  const pid_t child = start_child([&] {
    dup2(STDERR_FILENO, STDOUT_FILENO);  // Standard output is for the report.
    return replace_process({"/bin/sh", "-c", command});
  });
  const os::UniqueFd process{
      static_cast<int>(os::checked(syscall(SYS_pidfd_open, child, 0), "cannot watch the reset command"))};
  const bool has_ended = port.await_readable(process.get(), kLongestReset, conform.patience);
  if (!has_ended) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  if (!has_ended)
    throw std::runtime_error{
        fmt::format("the reset command has not ended after {} s", kLongestReset.count())};
  if (status != 0)
    throw std::runtime_error{
        fmt::format("the reset command has failed with status {}", shell_status(status))};
}

std::unique_ptr<conformance::TestedPeer> open_peer(const ConformCommand& conform, LivePort& port) {
  if (!conform.design) {
    return std::make_unique<conformance::AgentPeer>(
        conformance::AgentConnection{conform.agent, conform.agent_port, port, conform.patience},
        port.route());
  }
  return std::make_unique<conformance::FixedPeer>(*conform.design, [&] {
    conform.reset ? run_reset_command(conform, *conform.reset, port)
                  : dynamic_cast<conformance::OwnPort&>(port).reset_simulated_design();
  });
}

/// Removes the capture of an earlier run if the case has not failed this time.
std::optional<std::string> leave_capture(const ConformCommand& conform, const JudgedCase& judged) {
  std::string path = fmt::format("{}/{}.pcap", conform.captures, judged.definition.name);
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  if (judged.result.outcome != conformance::CaseOutcome::kFail) return std::nullopt;
  // A simulator's time is kept as it is, so that the frames can be found in its waveforms.
  const Time origin = conform.device_options.ports.simulator
                          ? Time{}
                          : std::chrono::system_clock::now().time_since_epoch() -
                                std::chrono::steady_clock::now().time_since_epoch();
  try {
    std::filesystem::create_directories(conform.captures);
    capture::PcapFile file{path};
    for (const conformance::CaseStep& step : judged.result.steps) {
      if (!step.frame.empty()) file.append(step.frame, origin + step.time);
    }
    file.flush();
    return path;
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kWarn,
            fmt::format("{} leaves no capture: {}", judged.definition.name, error.what()));
    return std::nullopt;
  }
}

void run_cases(const ConformCommand& conform, LivePort& port, conformance::TestedPeer& peer,
               ConformReport& report) {
  Progress progress{/*prints_meanwhile=*/!conform.json};
  // The peer may still remember connections of the last run.
  auto serial = static_cast<std::uint16_t>(os::random_word() % 0x7000);
  for (const conformance::ConformanceCase& each : conform.cases) {
    progress.show_or_log(fmt::format("case {} of {}, {}; {} failed", report.cases.size() + 1,
                                     conform.cases.size(), each.name,
                                     report.count(conformance::CaseOutcome::kFail)));
    JudgedCase judged{each, run_case(each, port, peer, conform.patience, ++serial)};
    judged.capture = leave_capture(conform, judged);
    if (!conform.json) print(lines_for(judged));
    report.cases.push_back(std::move(judged));
  }
}

}  // namespace

int execute(const ConformCommand& conform) {
  if (conform.only_lists) {
    print(case_list(conform.cases, conform.json));
    return 0;
  }
  if (conform.log_level) setenv(os::kLogVariable, conform.log_level->c_str(), 1);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
  LivePort::catch_interruptions();
  std::optional<OutputFile> junit;
  std::optional<OutputFile> html;
  if (conform.junit) junit.emplace(*conform.junit);
  if (conform.html) html.emplace(*conform.html);

  ConformReport report{.route = {.destination = conform.peer}, .patience = conform.patience};
  try {
    const std::unique_ptr<LivePort> port = open_tester_port(conform);
    const std::unique_ptr<conformance::TestedPeer> peer = open_peer(conform, *port);
    if (peer->traits().mtus.front() > port->mtu())
      throw std::runtime_error{fmt::format("the peer needs the MTU {}, and the port has {}",
                                           peer->traits().mtus.front(), port->mtu())};
    report.route = port->route();
    report.peer_name = peer->traits().name;
    run_cases(conform, *port, *peer, report);
  } catch (const std::exception& error) {
    report.error = error.what();
  }
  // The results so far are written even if the run has broken off, or if one of the reports cannot be.
  const auto attempt = [&](const auto& write) {
    try {
      write();
    } catch (const std::exception& error) {
      report.error = report.error.value_or(error.what());
    }
  };
  if (junit) attempt([&] { junit->write(report.junit()); });
  if (html) attempt([&] { html->write(report.page()); });
  if (conform.json) print(report.json().dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  if (!conform.json && !report.cases.empty()) print(report.summary() + '\n');
  if (report.error) throw std::runtime_error{*report.error};
  return report.count(conformance::CaseOutcome::kFail) > 0 ? kExitFinding : 0;
}

}  // namespace rocemu::command
