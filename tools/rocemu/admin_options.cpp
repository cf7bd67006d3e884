#include "tools/rocemu/admin_options.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string.hpp>
#include <cctype>

#include "emulator/fabric/quantities.hpp"
#include "emulator/fabric/rule.hpp"
#include "emulator/os/control_client.hpp"

namespace rocemu::command {
namespace {

std::uint32_t parse_qpn(const std::string& text) {
  const std::optional<std::uint32_t> qpn = parse_unsigned<std::uint32_t>(text);
  if (!qpn || *qpn == 0 || *qpn > wire::kMask24)
    throw UsageError{fmt::format("'{}' is no QP number; `rocemu status` lists them", text)};
  return *qpn;
}

std::optional<unsigned> count_from(const Options& given) {
  const Option* count = given.find("count");
  return count != nullptr
             ? std::optional{count->number("a number from 1", [](unsigned number) { return number > 0; })}
             : std::nullopt;
}

}  // namespace

AdminCommand AdminCommand::from(const Options& given, Operands operands) {
  AdminCommand selection{.socket = given.text("socket", os::socket_path_from_environment()),
                         .json = given.has("json"),
                         .device = given.text("device")};
  if (const std::optional<std::string> qpn = given.optional_text("qp")) selection.qpn = parse_qpn(*qpn);
  for (const std::string& word : operands) {
    const bool is_number = std::isdigit(static_cast<unsigned char>(word[0])) != 0;
    if (is_number ? selection.qpn != 0 : !selection.device.empty())
      throw UsageError{fmt::format("unexpected '{}': it takes one device and one QP at most", word)};
    if (is_number) selection.qpn = parse_qpn(word);
    if (!is_number) selection.device = word;
  }
  return selection;
}

CountersCommand CountersCommand::from(const Options& given, Operands operands) {
  CountersCommand show{AdminCommand::from(given, operands)};
  show.has_qps = given.has("qps") || show.qpn != 0;
  show.omits_zeros = given.has("nonzero");
  show.is_prometheus = given.has("prometheus");
  if (show.is_prometheus && show.json) throw UsageError{"--prometheus cannot go with --json"};
  return show;
}

TopCommand TopCommand::from(const Options& given, Operands operands) {
  TopCommand top{AdminCommand::from(given, operands)};
  top.count = count_from(given);
  if (const Option* interval = given.find("interval")) {
    top.interval = fabric::parse_duration(interval->value)
                       .value_or(fabric::parse_duration(interval->value + 's').value_or(Time{}));
    if (top.interval < std::chrono::milliseconds{10})
      interval->must_be("a time from 10ms, such as 500ms or 2s");
  }
  return top;
}

TraceCommand TraceCommand::from(const Options& given, Operands operands) {
  using Kinds = abi::Flags<abi::TraceKind>;
  constexpr const auto& kNames = abi::kTraceKindNames;
  TraceCommand trace{AdminCommand::from(given, operands)};
  trace.count = count_from(given);
  for (const Option& option : given.all("kind")) {
    std::vector<std::string> names;
    for (const std::string& name : boost::split(names, option.value, [](char c) { return c == ','; })) {
      const auto* known = std::ranges::find(kNames, name);
      if (known == kNames.end())
        option.complain(fmt::format("has '{}', which is none of {}", name, fmt::join(kNames, ", ")));
      trace.kinds = trace.kinds | Kinds::from_bits(1U << static_cast<unsigned>(known - kNames.begin()));
    }
  }
  if (trace.kinds.empty()) trace.kinds = Kinds::from_bits((1U << kNames.size()) - 1);
  return trace;
}

FaultCommand fault_from(const Options& given, Operands operands) {
  const std::string verb = operands.empty() ? "" : operands.front();
  const Operands words = operands.subspan(operands.empty() ? 0 : 1);
  AdminCommand daemon = AdminCommand::from(given, {});
  if (verb == "add" && !words.empty()) {
    for (const std::string& rule : words) fabric::FaultRule::parse(rule);
    return AddRulesCommand{daemon, {words.begin(), words.end()}};
  }
  if (verb == "partition" && words.size() == 2)
    return AddRulesCommand{daemon, {fmt::format("drop,device={},peer={}", words[0], words[1])}};
  if (verb == "list" && words.empty()) return ListRulesCommand{daemon};
  if (verb == "clear" && words.size() <= 1) {
    const std::uint32_t id = words.empty() ? 0 : parse_unsigned<std::uint32_t>(words[0]).value_or(0);
    if (!words.empty() && id == 0)
      throw UsageError{fmt::format("'{}' is no rule's number; `rocemu fault list` shows them", words[0])};
    return ClearRulesCommand{daemon, id};
  }
  if (!words.empty()) daemon.device = words[0];
  if (verb == "remove-device" && words.size() == 1) return RemoveDeviceCommand{daemon};
  if ((verb == "kill-qp" || verb == "cq-error") && words.size() == 2) {
    daemon.qpn = parse_qpn(words[1]);
    return verb == "kill-qp" ? FaultCommand{KillQpCommand{daemon}} : BreakCqCommand{daemon};
  }
  throw UsageError{
      "the fault must be `add RULE...`, `list`, `clear [NUMBER]`, `partition DEVICE DEVICE`, `kill-qp DEVICE "
      "QPN`, "
      "`cq-error DEVICE QPN` or `remove-device DEVICE`"};
}

LinkCommand LinkCommand::from(const Options& given, Operands operands) {
  const std::optional<std::uint32_t> port =
      operands.size() == 3 ? parse_unsigned<std::uint32_t>(operands[2]) : abi::kFirstPort;
  if (operands.size() < 2 || operands.size() > 3 || (operands[0] != "up" && operands[0] != "down") || !port)
    throw UsageError{"it takes `down` or `up`, a device, and optionally the number of a port"};
  LinkCommand link{AdminCommand::from(given, {}), *port, operands[0] == "up"};
  link.device = operands[1];
  return link;
}

CaptureCommand CaptureCommand::from(const Options& given, Operands operands) {
  if (operands.size() == 2 && operands[0] == "start") return {AdminCommand::from(given, {}), operands[1]};
  if (operands.size() == 1 && operands[0] == "stop") return {AdminCommand::from(given, {})};
  throw UsageError{"it takes `start FILE` or `stop`"};
}

}  // namespace rocemu::command
