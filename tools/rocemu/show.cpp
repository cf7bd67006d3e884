// `rocemu status`, and help.
#include <fmt/format.h>

#include <cstdio>
#include <set>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

constexpr std::size_t kListedQps = 8;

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
    if (!device.at("node").is_null()) text += fmt::format("  on {}\n", text_of(device.at("node")));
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
  if (!status.at("capture").is_null())
    text += fmt::format("capturing to {}\n", text_of(status.at("capture")));
  if (status.at("fault_rules") != 0)
    text +=
        fmt::format("fault rules: {}, which `rocemu fault list` shows\n", text_of(status.at("fault_rules")));
  return text;
}

}  // namespace

int execute(const PrintCommand& help) {
  print(help.text);
  return 0;
}

int execute(const StatusCommand& show) {
  const Json report = RemoteDaemon{show}.report(abi::Report::Subject::kStatus);
  show.json ? print_json(report) : print(status_text(report));
  return 0;
}

}  // namespace rocemu::command
