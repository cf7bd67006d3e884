// `rocemu counters`.
#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <map>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

struct Column {
  std::string title;
  /// The labels of the column's Prometheus samples.
  std::string labels;
  Json counters;
};

/// A name has no control characters, so only these two need escaping.
std::string as_label(std::string name) {
  boost::replace_all(name, "\\", "\\\\");
  boost::replace_all(name, "\"", "\\\"");
  return name;
}

std::vector<Column> port_columns(const Json& devices) {
  std::vector<Column> columns;
  for (const Json& device : devices) {
    const std::string name = device.at("name");
    std::size_t number = 0;
    for (const Json& port : device.at("ports")) {
      ++number;
      columns.push_back({device.at("ports").size() > 1 ? fmt::format("{}/{}", name, number) : name,
                         fmt::format(R"(device="{}",port="{}")", as_label(name), number),
                         port.at("counters")});
    }
  }
  return columns;
}

std::vector<Column> qp_columns(const Json& qps) {
  std::vector<Column> columns;
  for (const Json& qp : qps) {
    const std::string device = qp.at("device");
    columns.push_back({fmt::format("{} QP {}", device, in_hex(qp.at("qpn"))),
                       fmt::format(R"(device="{}",qpn="{}",pid="{}")", as_label(device),
                                   text_of(qp.at("qpn")), text_of(qp.at("pid"))),
                       qp.at("counters")});
  }
  return columns;
}

void erase_zero_counters(Json& holder) {
  Json kept = Json::object();
  for (const auto& [name, value] : holder.at("counters").items()) {
    if (value != 0) kept[name] = value;
  }
  holder.at("counters") = std::move(kept);
}

Json without_zeros(Json report) {
  for (Json& device : report.at("devices")) {
    erase_zero_counters(device);
    for (Json& port : device.at("ports")) erase_zero_counters(port);
  }
  if (!report.contains("qps")) return report;
  for (Json& qp : report.at("qps")) erase_zero_counters(qp);
  return report;
}

/// One row for each counter. With `omits_zeros`, a row is left out if it is zero in every column.
std::string table_of(const std::vector<Column>& columns, bool omits_zeros) {
  const auto row = [&](std::string_view label, const auto& cell_for) {
    std::string line = fmt::format("{:<26}", label);
    for (const Column& column : columns) line += fmt::format(" {:>14}", cell_for(column));
    return line + '\n';
  };
  std::string text = row("counter", [](const Column& column) { return column.title; });
  for (const auto& counter : columns.at(0).counters.items()) {
    const auto is_zero = [&](const Column& column) { return column.counters.at(counter.key()) == 0; };
    if (omits_zeros && std::ranges::all_of(columns, is_zero)) continue;
    text +=
        row(counter.key(), [&](const Column& column) { return text_of(column.counters.at(counter.key())); });
  }
  return text;
}

/// One line for each QP, without the counters that are zero.
std::string lines_of(const std::vector<Column>& columns) {
  std::string text;
  for (const Column& column : columns) {
    text += column.title + ':';
    for (const auto& [name, value] : column.counters.items()) {
      if (value != 0) text += fmt::format(" {}={}", name, text_of(value));
    }
    text += '\n';
  }
  return text;
}

/// All the samples of one metric must stand together.
std::string prometheus_text(std::string_view prefix, const std::vector<Column>& columns) {
  std::map<std::string, std::string> samples;
  for (const Column& column : columns) {
    for (const auto& [name, value] : column.counters.items()) {
      const std::string metric = fmt::format("{}_{}_total", prefix, name);
      samples[metric] += fmt::format("{}{{{}}} {}\n", metric, column.labels, text_of(value));
    }
  }
  std::string text;
  for (const auto& [metric, lines] : samples) text += fmt::format("# TYPE {} counter\n{}", metric, lines);
  return text;
}

}  // namespace

int execute(const CountersCommand& show) {
  RemoteDaemon daemon{show};
  Json report = daemon.report(abi::Report::Subject::kCounters);
  if (!show.device.empty())
    std::erase_if(report.at("devices").get_ref<Json::array_t&>(), [&](const Json& device) {
      return device.at("guid") != fmt::format("{:016x}", daemon.guid());
    });
  if (show.has_qps) report.update(daemon.report(abi::Report::Subject::kBusyQps));
  // The table keeps its zeros, since a row that it shows needs a value in every column.
  if (show.omits_zeros && (show.json || show.is_prometheus)) report = without_zeros(std::move(report));
  const std::vector<Column> ports = port_columns(report.at("devices"));
  const std::vector<Column> qps = qp_columns(report.value("qps", Json::array()));
  if (show.json) {
    print_json(report);
  } else {
    print(show.is_prometheus ? prometheus_text("rocemu", ports) + prometheus_text("rocemu_qp", qps)
                             : table_of(ports, show.omits_zeros) + lines_of(qps));
    warn_of_unlisted_qps(report);
  }
  return 0;
}

}  // namespace rocemu::command
