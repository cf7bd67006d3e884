#include "tools/rocemu/why.hpp"

#include <fmt/core.h>

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/os/log.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

bool has(const Json& incident, const char* field) { return !incident.at(field).is_null(); }

std::string subject_of(const Json& incident) {
  std::string subject = has(incident, "device") ? text_of(incident.at("device")) : "";
  if (incident.at("kind") != "drops" && !has(incident, "qpn"))
    subject += subject.empty() ? "a connection" : " connection";
  if (has(incident, "qpn"))
    subject += fmt::format("{} QP {}", has(incident, "type") ? ' ' + text_of(incident.at("type")) : "",
                           in_hex(incident.at("qpn")));
  if (has(incident, "pid")) subject += " of process " + text_of(incident.at("pid"));
  return subject;
}

std::string peer_of(const Json& incident) {
  if (!has(incident, "peer")) return "";
  return (has(incident, "peer_qpn") ? fmt::format("QP {} at ", in_hex(incident.at("peer_qpn"))) : "") +
         text_of(incident.at("peer"));
}

std::string headline_of(const Json& incident) {
  const std::string kind = incident.at("kind");
  std::string what = "failed";
  if (kind == "stall") what = incident.at("has_ended") == true ? "was left stalled" : "is stalled";
  if (kind == "path") what = "has lost its path";
  if (kind == "drops")
    what = "dropped " + analysis::counted(incident.at("attempts").get<std::uint64_t>(), "packet");
  if (has(incident, "status")) what += " with " + text_of(incident.at("status"));
  return fmt::format("{} {}", subject_of(incident), what);
}

std::string ago(const Json& packet) {
  return analysis::describe_duration(std::chrono::duration_cast<Time>(
      std::chrono::duration<double>{packet.at("seconds_before").get<double>()}));
}

std::string packet_text(const Json& packet) {
  const unsigned count = packet.at("packets");
  return fmt::format("{} PSN {}{}{}", text_of(packet.at("opcode")), in_hex(packet.at("psn")),
                     count > 1 ? fmt::format(" and {} more", count - 1) : "",
                     has(packet, "syndrome") ? ' ' + text_of(packet.at("syndrome")) : "");
}

/// Such as "SEND of 8 bytes, PSN 0x000005, 8 attempts".
std::string attempt_of(const Json& incident) {
  std::string text = text_of(incident.at("operation"));
  if (has(incident, "psn")) text += ", PSN " + in_hex(incident.at("psn"));
  if (const std::uint64_t attempts = incident.at("attempts"); attempts > 0 && incident.at("kind") != "drops")
    text += ", " + analysis::counted(attempts, "attempt");
  return text;
}

std::string short_form(const Json& incident) {
  std::string text = fmt::format("{}: {} [{}]", headline_of(incident), text_of(incident.at("explanation")),
                                 text_of(incident.at("cause")));
  if (has(incident, "operation")) text += "\n        " + attempt_of(incident);
  return has(incident, "operation") && has(incident, "peer") ? text + "; peer " + peer_of(incident) : text;
}

std::string long_form(const Json& incident) {
  std::string text = fmt::format("{} {}\n", time_of_day(incident.at("time")), headline_of(incident));
  const auto line = [&](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<12}{}\n", label, value);
  };
  line("cause", fmt::format("{}: {}", text_of(incident.at("cause")), text_of(incident.at("explanation"))));
  if (has(incident, "operation")) line("operation", attempt_of(incident));
  if (has(incident, "peer")) line("peer", peer_of(incident));
  if (has(incident, "peer_reason")) line("peer says", text_of(incident.at("peer_reason")));
  if (const Json& reply = incident.at("last_reply"); !reply.is_null()) {
    line("last reply", fmt::format("{}, {} before", packet_text(reply), ago(reply)));
  } else if (incident.at("attempts") != 0 && incident.at("kind") != "drops") {
    line("last reply", "none");
  }
  std::string_view label = "packets";
  for (const Json& packet : incident.at("packets"))
    line(std::exchange(label, ""), fmt::format("{:>9} before  {} {}", ago(packet),
                                               text_of(packet.at("direction")), packet_text(packet)));
  return text;
}

}  // namespace

void FailurePrinter::print(const Json& incident) {
  constexpr unsigned kMostPrinted = 10;
  if (++printed_ > kMostPrinted + 1) return;
  os::log(os::LogLevel::kError, printed_ <= kMostPrinted
                                    ? short_form(incident)
                                    : "more QPs have failed, and only `rocemu why` shows those");
}

int execute(const WhyCommand& show) {
  const Json report = RemoteDaemon{show}.report(abi::Report::Subject::kIncidents);
  if (show.json) {
    print_json(report);
    return 0;
  }
  std::vector<std::string> texts;
  if (report.at("forgotten") != 0)
    texts.push_back(fmt::format("{} older ones have been forgotten\n", text_of(report.at("forgotten"))));
  std::ranges::transform(report.at("incidents"), std::back_inserter(texts), long_form);
  print(texts.empty() ? "nothing has failed, and no QP is stalled\n"
                      : fmt::format("{}", fmt::join(texts, "\n")));
  return 0;
}

}  // namespace rocemu::command
