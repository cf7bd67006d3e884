// `rocemu fault`, `link` and `capture`: the commands that change a running daemon.
#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

abi::Text as_text(const std::string& text) {
  abi::Text fixed{};
  if (text.size() > fixed.size())
    throw UsageError{fmt::format("that is more than the {} characters that one command takes", fixed.size())};
  text.copy(fixed.data(), fixed.size());
  return fixed;
}

void apply(const AddRulesCommand& fault) {
  const std::uint32_t first_id =
      RemoteDaemon{fault}
          .call(abi::AddRules{as_text(fmt::format("{}", fmt::join(fault.rules, "\n"))),
                              own_view_of(fault.socket)})
          .first_id;
  Json added = Json::array();
  std::string text;
  for (const std::string& rule : fault.rules) {
    text += fmt::format("rule {}: {}\n", first_id + added.size(), rule);
    added.push_back({{"id", first_id + added.size()}, {"rule", rule}});
  }
  fault.json ? print_json({{"rules", added}}) : print(text);
}

void apply(const ListRulesCommand& fault) {
  const Json report = RemoteDaemon{fault}.report(abi::Report::Subject::kRules);
  if (fault.json) return print_json(report);
  constexpr std::string_view kRow = "{:>4} {:>12} {:>12} {:>10}  {}\n";
  std::string text = report.at("rules").empty()
                         ? "no rules\n"
                         : fmt::format(kRow, "id", "matches", "hits", "overflows", "rule");
  for (const Json& rule : report.at("rules"))
    text += fmt::format(kRow, text_of(rule.at("id")), text_of(rule.at("matches")), text_of(rule.at("hits")),
                        text_of(rule.at("overflows")), text_of(rule.at("rule")));
  print(text + fmt::format("seed {}\n", text_of(report.at("seed"))));
}

void apply(const ClearRulesCommand& fault) { RemoteDaemon{fault}.call(abi::ClearRules{fault.id}); }

void apply(const KillQpCommand& fault) {
  RemoteDaemon daemon{fault};
  daemon.call(abi::KillQp{.guid = daemon.guid(), .qpn = fault.qpn});
}

void apply(const BreakCqCommand& fault) {
  RemoteDaemon daemon{fault};
  daemon.call(abi::BreakCq{{.guid = daemon.guid(), .qpn = fault.qpn}});
}

void apply(const RemoveDeviceCommand& fault) {
  RemoteDaemon daemon{fault};
  daemon.call(abi::RemoveDevice{.guid = daemon.guid()});
}

// The file is opened here, with the user's own rights and working directory.
void start_capture(RemoteDaemon& daemon, const std::string& path) {
  const std::string failure = "cannot write the capture " + path;
  // It is not emptied until the daemon has agreed, since it may be the file that the daemon is already
  // writing.
  const bool is_new = !std::filesystem::exists(path);
  const os::UniqueFd file{
      os::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), failure.c_str())};
  try {
    daemon.call(abi::StartCapture{as_text(std::filesystem::absolute(path).string())}, std::array{file.get()});
  } catch (const abi::ErrnoError&) {
    if (is_new) std::filesystem::remove(path);
    throw;
  }
}

}  // namespace

int execute(const FaultCommand& fault) {
  std::visit([](const auto& each) { apply(each); }, fault);
  return 0;
}

int execute(const LinkCommand& link) {
  os::ControlClient daemon{link.socket};
  const abi::FindDevices::Reply found = find_devices(daemon, link.socket, link.device);
  if (found.count == 0) throw UsageError{fmt::format("the node '{}' has no device", link.device)};
  for (const std::uint64_t guid : std::span{found.guids}.first(found.count))
    daemon.call(abi::SetLink{.guid = guid, .port = link.port, .is_up = link.is_up ? 1U : 0U});
  return 0;
}

int execute(const CaptureCommand& capture) {
  RemoteDaemon daemon{capture};
  if (capture.file) {
    start_capture(daemon, *capture.file);
    return 0;
  }
  const os::UniqueFd done = daemon.open(abi::StopCapture{});
  abi::Text failure{};
  if (recv(done.get(), failure.data(), failure.size(), 0) > 0)
    throw std::runtime_error{std::string{abi::text_in(failure)}};
  return 0;
}

}  // namespace rocemu::command
