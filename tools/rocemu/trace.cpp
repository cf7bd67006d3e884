// `rocemu trace`.
#include <fmt/core.h>

#include "emulator/os/log.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

std::string record_text(const Json& record) {
  if (record.contains("lost"))
    return fmt::format("{} records were lost here, because they were read too slowly",
                       text_of(record.at("lost")));
  const Json& device = record.at("device");
  const Json& qpn = record.at("qpn");
  const std::string detail = record.at("detail");
  return fmt::format("{} {} {:<8} {:<10} {}{}{}", time_of_day(record.at("time")),
                     device.is_null() ? "-" : text_of(device), qpn.is_null() ? "-" : in_hex(qpn),
                     text_of(record.at("kind")), text_of(record.at("name")), detail.empty() ? "" : " ",
                     detail);
}

}  // namespace

int execute(const TraceCommand& trace) {
  RemoteDaemon daemon{trace};
  const os::UniqueFd socket =
      daemon.open(abi::OpenTrace{.guid = daemon.guid(), .qpn = trace.qpn, .kinds = trace.kinds});
  os::log(os::LogLevel::kWarn, "tracing");
  unsigned shown = 0;
  while (shown != trace.count) {
    const std::optional<std::vector<Json>> records = read_trace(socket);
    if (!records) break;
    std::string text;
    for (auto next = records->begin(); next != records->end() && shown != trace.count; ++next, ++shown)
      text += (trace.json ? next->dump() : record_text(*next)) + '\n';
    print(text);
  }
  return 0;
}

}  // namespace rocemu::command
