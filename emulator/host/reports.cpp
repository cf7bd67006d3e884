#include "emulator/host/reports.hpp"

#include <nlohmann/json.hpp>

#include "wire/format.hpp"

namespace rocemu::host {
namespace {

using Json = nlohmann::ordered_json;

/// By `abi::ObjectKind`.
constexpr std::array<const char*, abi::kObjectKinds> kObjectFields{"qps", "ahs",      "mrs", "srqs",
                                                                   "cqs", "channels", "pds"};

template <typename Count>
Json object_counts(Count count) {
  Json counts;
  for (std::size_t kind = 0; kind < abi::kObjectKinds; ++kind) {
    counts[kObjectFields.at(kind)] = count(static_cast<abi::ObjectKind>(kind));
  }
  return counts;
}

Json device_status(const device::Device& device) {
  Json gids = Json::array();
  for (const wire::IpAddress& address : device.port().gids) gids.push_back(describe(address));
  return {{"name", device.name()},
          {"guid", fmt::format("{:016x}", device.guid())},
          {"mac", describe(device.port().mac)},
          {"gids", gids},
          {"mtu", device.port().mtu},
          {"objects", object_counts([&](abi::ObjectKind kind) { return device.count(kind); })}};
}

Json client_status(const Attachment& client) {
  const device::Context& context = client.context();
  Json failed = Json::array();
  for (const transport::QueuePair* pair : context.queue_pairs()) {
    const transport::QpContext& qp = pair->context();
    if (!qp.failure.empty()) failed.push_back({{"qpn", raw(qp.qpn)}, {"reason", qp.failure}});
  }
  return {{"pid", client.pid()},
          {"device", context.device().name()},
          {"memory_access", client.has_direct_access() ? "process_vm" : "descriptor"},
          {"objects", object_counts([&](abi::ObjectKind kind) { return context.count(kind); })},
          {"failed_qps", failed}};
}

/// A socket's path need not be UTF-8.
std::string to_text(const Json& report) {
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string status_report(const std::string& socket_path, const Adapters& adapters,
                          std::span<const Attachment* const> clients) {
  Json report{{"version", ROCEMU_VERSION},
              {"pid", getpid()},
              {"socket", socket_path},
              {"devices", Json::array()},
              {"clients", Json::array()}};
  for (const Adapter& adapter : adapters) report["devices"].push_back(device_status(adapter.device));
  for (const Attachment* client : clients) report["clients"].push_back(client_status(*client));
  return to_text(report);
}

std::string counters_report(const Adapters& adapters) {
  Json devices = Json::array();
  for (const Adapter& adapter : adapters) {
    Json counters;
    for (std::size_t index = 0; index < transport::kCounterCount; ++index) {
      const auto counter = static_cast<transport::Counter>(index);
      counters[std::string{describe(counter)}] = adapter.device.counters()[counter];
    }
    devices.push_back({{"name", adapter.device.name()}, {"counters", counters}});
  }
  return to_text({{"devices", devices}});
}

}  // namespace rocemu::host
