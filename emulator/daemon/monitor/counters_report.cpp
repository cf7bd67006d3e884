#include "emulator/daemon/monitor/counters_report.hpp"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "emulator/core/transport/counters.hpp"
#include "emulator/daemon/device_lookup.hpp"

namespace rocemu::daemon {
namespace {

Json counters_by_name(const transport::Counters& counters) {
  Json values;
  for (std::size_t index = 0; index < transport::kCounterCount; ++index) {
    const auto counter = static_cast<transport::Counter>(index);
    values[std::string{describe(counter)}] = counters[counter];
  }
  // Tools look for these under the names that mlx5 has for them.
  using enum transport::Counter;
  values["out_of_buffer"] = counters[kRnrNaksSent] + counters[kDropNoReceive];
  values["out_of_sequence"] = counters[kOutOfSequenceRequests];
  values["packet_seq_err"] = counters[kSequenceNaksReceived];
  values["rnr_nak_retry_err"] = counters[kRnrNaksReceived];
  values["req_transport_retries_exceeded"] = counters[kRetriesExceeded];
  values["req_rnr_retries_exceeded"] = counters[kRnrRetriesExceeded];
  values["rx_icrc_encapsulated"] = counters[kDropBadIcrc];
  return values;
}

Json device_counters(const device::Device& device, const std::vector<transport::Counters>& of_ports) {
  Json ports = Json::array();
  transport::Counters sum;
  for (const transport::Counters& counters : of_ports) {
    ports.push_back({{"counters", counters_by_name(counters)}});
    sum += counters;
  }
  return {{"name", device.name()},
          {"guid", fmt::format("{:016x}", device.guid())},
          {"node", text_or_null(device.port().node)},
          {"removed", device.is_removed()},
          {"counters", counters_by_name(sum)},
          {"ports", ports}};
}

}  // namespace

// All counters are copied at one moment, so that what one device has sent can be compared with what another
// has received.
IncrementalTask write_counters(const ReportQuery& query, JsonFile& out) {
  const Adapters& adapters = query.services.adapters;
  std::vector<std::vector<transport::Counters>> copies(adapters.size());
  for (std::size_t index = 0; index < adapters.size(); ++index) {
    for (const device::Port& port : adapters[index].device.ports()) copies[index].push_back(port.counters);
  }
  out.open_array("devices");
  for (std::size_t index = 0; index < copies.size(); ++index) {
    // A removed device is listed until another takes its name.
    if (devices_in(adapters, device::DeviceView::of(adapters[index].device.port())).front() !=
        &adapters[index])
      continue;
    out.add_element(device_counters(adapters[index].device, copies[index]));
    co_yield 2 * kCostOfRecord;
  }
}

}  // namespace rocemu::daemon
