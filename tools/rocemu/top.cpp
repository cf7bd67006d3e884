// `rocemu top`: the difference between two readings of the counters.
#include <fmt/core.h>

#include <map>
#include <thread>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

constexpr std::size_t kShownQps = 20;

struct CounterSample {
  static CounterSample of(RemoteDaemon& daemon) {
    return {.devices = daemon.report(abi::Report::Subject::kCounters).at("devices"),
            .qps = daemon.report(abi::Report::Subject::kBusyQps).at("qps")};
  }

  Json devices;
  Json qps;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

Json rates_between(const Json& before, const Json& after, double seconds) {
  // Sums the counters whose names have this prefix. A counter can fall if a new QP has taken the same number.
  const auto rate = [&](std::string_view prefix) {
    double gain = 0;
    for (const auto& [name, value] : after.items()) {
      if (name.starts_with(prefix)) gain += std::max(value.get<double>() - before.value(name, 0.0), 0.0);
    }
    return gain / seconds;
  };
  return {{"tx_bits", 8 * rate("sent_bytes")},
          {"rx_bits", 8 * rate("rcvd_bytes")},
          {"tx_packets", rate("sent_pkts")},
          {"rx_packets", rate("rcvd_pkts")},
          {"completions", rate("completed_")},
          {"retransmissions", rate("retransmitted_pkts")},
          {"drops", rate("drop_")},
          {"cnps", rate("rp_cnp_")}};
}

Json compare(const CounterSample& before, const CounterSample& after) {
  const double seconds = std::chrono::duration<double>{after.time - before.time}.count();
  const auto device_key = [](const Json& device) { return text_of(device.at("guid")); };
  const auto qp_key = [](const Json& qp) { return text_of(qp.at("device")) + in_hex(qp.at("qpn")); };
  std::map<std::string, Json> earlier;
  for (const Json& device : before.devices) earlier[device_key(device)] = device.at("counters");
  for (const Json& qp : before.qps) earlier[qp_key(qp)] = qp.at("counters");
  // A device or a QP that is new since the first reading has counted from zero.
  const auto rates_of = [&](const std::string& key, const Json& holder) {
    return rates_between(earlier.try_emplace(key, Json::object()).first->second, holder.at("counters"),
                         seconds);
  };

  Json devices = Json::array();
  for (const Json& device : after.devices) {
    if (device.at("removed")) continue;
    devices.push_back({{"name", device.at("name")}, {"per_second", rates_of(device_key(device), device)}});
  }

  std::multimap<double, Json, std::greater<>> busiest;
  for (Json qp : after.qps) {
    const Json rates = rates_of(qp_key(qp), qp);
    qp.erase("counters");
    qp["per_second"] = rates;
    if (const double bits = rates.at("tx_bits").get<double>() + rates.at("rx_bits").get<double>(); bits > 0)
      busiest.emplace(bits, qp);
  }
  Json qps = Json::array();
  for (auto next = busiest.begin(); next != busiest.end() && qps.size() < kShownQps; ++next)
    qps.push_back(next->second);
  return {{"seconds", seconds}, {"devices", devices}, {"qps", qps}};
}

std::string screen_of(const Json& rates) {
  std::string text = fmt::format("{:<38}{:>9}{:>9}{:>10}{:>10}{:>10}{:>9}{:>9}{:>9}\n", "per second", "tx Mb",
                                 "rx Mb", "tx pkts", "rx pkts", "completed", "resent", "dropped", "CNPs");
  const auto add_row = [&](const std::string& title, const Json& row) {
    const auto value = [&](const char* name) { return row.at("per_second").at(name).get<double>(); };
    text +=
        fmt::format("{:<38}{:>9.1f}{:>9.1f}{:>10.0f}{:>10.0f}{:>10.0f}{:>9.0f}{:>9.0f}{:>9.0f}\n", title,
                    value("tx_bits") / 1e6, value("rx_bits") / 1e6, value("tx_packets"), value("rx_packets"),
                    value("completions"), value("retransmissions"), value("drops"), value("cnps"));
  };
  for (const Json& device : rates.at("devices")) {
    add_row(device.at("name"), device);
    for (const Json& qp : rates.at("qps")) {
      if (qp.at("device") == device.at("name"))
        add_row(fmt::format("  QP {} {} {}, pid {}", in_hex(qp.at("qpn")), text_of(qp.at("type")),
                            text_of(qp.at("state")), text_of(qp.at("pid"))),
                qp);
    }
  }
  return text;
}

}  // namespace

int execute(const TopCommand& top) {
  const std::string start = isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[J" : "";
  RemoteDaemon daemon{top};
  CounterSample before = CounterSample::of(daemon);
  for (unsigned shown = 0; shown != top.count; ++shown) {
    std::this_thread::sleep_until(before.time + top.interval);
    CounterSample after = CounterSample::of(daemon);
    const Json rates = compare(before, after);
    print((top.json ? rates.dump() : start + screen_of(rates)) + '\n');
    before = std::move(after);
  }
  return 0;
}

}  // namespace rocemu::command
