// `rocemu qp`.
#include <fmt/format.h>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

std::string field_text(std::string_view name, const Json& value) {
  if (value.is_null()) return "none";
  if (value.is_array()) {
    std::vector<std::string> words;
    for (const Json& each : value) words.push_back(name == "ind_table" ? in_hex(each) : text_of(each));
    return words.empty() ? "none" : fmt::format("{}", fmt::join(words, " "));
  }
  if (name.ends_with("psn") || name == "dest_qp_num") return in_hex(value);
  if (name.ends_with("key") || name == "flow_label") return fmt::format("{:#x}", value.get<unsigned>());
  return value.is_number_float() ? fmt::format("{:.6g}", value.get<double>()) : text_of(value);
}

std::string context_text(Json qp) {
  std::string text = fmt::format("{} QP {}, of process {}\n", text_of(qp.at("device")), in_hex(qp.at("qpn")),
                                 text_of(qp.at("pid")));
  for (const char* shown : {"device", "qpn", "pid"}) qp.erase(shown);
  for (const auto& [name, value] : qp.items()) {
    if (name == "flow_rules" && !value.empty()) {
      text += "  flow_rules\n";
      for (const Json& rule : value)
        text += fmt::format("    port {}, {} hits: {}\n", text_of(rule.at("port_num")),
                            text_of(rule.at("hits")), text_of(rule.at("rule")));
      continue;
    }
    if (!value.is_object()) {
      text += fmt::format("  {:<30}{}\n", name, field_text(name, value));
      continue;
    }
    text += fmt::format("  {}\n", name);
    for (const auto& [inner_name, inner] : value.items())
      text += fmt::format("    {:<28}{}\n", inner_name, field_text(inner_name, inner));
  }
  return text;
}

}  // namespace

int execute(const QpCommand& show) {
  const Json report = RemoteDaemon{show}.report(abi::Report::Subject::kQps);
  const Json& qps = report.at("qps");
  if (qps.empty() && show.qpn != 0)
    throw UsageError{fmt::format(
        "there is no QP {:#08x}; `rocemu status` lists them, and `rocemu why` knows those that have failed",
        show.qpn)};
  if (show.json) {
    print_json(report);
    return 0;
  }
  std::vector<std::string> texts;
  std::ranges::transform(qps, std::back_inserter(texts), context_text);
  print(qps.empty() ? "no QPs\n" : fmt::format("{}", fmt::join(texts, "\n")));
  warn_of_unlisted_qps(report);
  return 0;
}

}  // namespace rocemu::command
