// The commands that only print: `status`, `counters`, and help.
#include <fmt/format.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "emulator/os/control_client.hpp"
#include "emulator/os/shared_memory.hpp"
#include "tools/command/commands.hpp"

namespace rocemu::command {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kListedQps = 8;

Json fetch_report(const Show& show) {
  std::array<os::UniqueFd, 1> file;
  os::ControlClient{show.socket}.call(abi::Report{.subject = show.subject}, {}, file);
  const os::Mapping mapping{file.front()};
  return Json::parse(std::string_view{reinterpret_cast<const char*>(mapping.data()), mapping.size()});
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string client_lines(const Json& client) {
  std::string text = fmt::format("  process {}:", text_of(client.at("pid")));
  for (const auto& [kind, count] : client.at("objects").items())
    text += fmt::format(" {}={}", kind, text_of(count));
  text += '\n';
  const Json& qps = client.at("qps");
  for (std::size_t index = 0; index < std::min(qps.size(), kListedQps); ++index) {
    const Json& qp = qps.at(index);
    text += fmt::format("    QP {:#08x} {} {}\n", qp.at("qpn").get<unsigned>(), text_of(qp.at("type")),
                        text_of(qp.at("state")));
  }
  if (qps.size() > kListedQps)
    text += fmt::format("    and {} more, which --json lists\n", qps.size() - kListedQps);
  for (const Json& qp : client.at("failed_qps")) {
    text +=
        fmt::format("    QP {:#08x} failed: {}\n", qp.at("qpn").get<unsigned>(), text_of(qp.at("reason")));
  }
  return text;
}

std::string port_line(const Json& port) {
  auto addresses = port.at("gids").get<std::vector<std::string>>();
  std::set<std::string> seen{"::"};
  std::erase_if(addresses, [&](const std::string& address) { return !seen.insert(address).second; });
  return fmt::format("  {}  {}  MTU {}  {}{}\n", text_of(port.at("mac")), fmt::join(addresses, "  "),
                     text_of(port.at("mtu")), text_of(port.at("state")),
                     port.at("interface").is_null() ? "" : " on " + text_of(port.at("interface")));
}

std::string status_text(const Json& status) {
  std::string text = fmt::format("rocemu {}, process {}, at {}\n", text_of(status.at("version")),
                                 text_of(status.at("pid")), text_of(status.at("socket")));
  for (const Json& device : status.at("devices")) {
    std::size_t number = 0;
    for (const Json& port : device.at("ports")) {
      text += ++number == abi::kFirstPort ? text_of(device.at("name")) : fmt::format("  port {}", number);
      text += port_line(port);
    }
    for (const Json& group : device.at("multicast_groups"))
      text += fmt::format("  group {}: qps={}\n", text_of(group.at("address")), group.at("qpns").size());
    for (const Json& client : status.at("clients")) {
      if (client.at("device") == device.at("name")) text += client_lines(client);
    }
  }
  for (const Json& listener : status.at("listeners")) {
    text += fmt::format("process {} listens on {}, {} port {}\n", text_of(listener.at("pid")),
                        text_of(listener.at("address")), text_of(listener.at("port_space")),
                        text_of(listener.at("port")));
  }
  return text;
}

/// One row for each counter, and one column for each device.
std::string counters_text(const Json& report) {
  const Json& devices = report.at("devices");
  const auto row = [&](std::string_view label, const auto& cell_for) {
    std::string line = fmt::format("{:<26}", label);
    for (const Json& device : devices) line += fmt::format(" {:>14}", text_of(cell_for(device)));
    return line + '\n';
  };
  std::string text = row("counter", [](const Json& device) { return device.at("name"); });
  for (const auto& counter : devices.at(0).at("counters").items()) {
    text += row(counter.key(), [&](const Json& device) { return device.at("counters").at(counter.key()); });
  }
  return text;
}

}  // namespace

int execute(const Print& print) {
  if (std::fputs(print.text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    os::throw_errno("cannot write the output");
  return 0;
}

int execute(const Show& show) {
  const Json report = fetch_report(show);
  if (show.json) return execute(Print{report.dump(2) + '\n'});
  return execute(
      Print{show.subject == abi::Report::Subject::kStatus ? status_text(report) : counters_text(report)});
}

}  // namespace rocemu::command
