#include "emulator/host/reports.hpp"

#include <nlohmann/json.hpp>

#include "emulator/abi/names.hpp"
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
  Json groups = Json::array();
  for (const auto& [address, members] : device.groups().all())
    groups.push_back({{"address", describe(address)}, {"qpns", members}});
  return {{"name", device.name()},
          {"guid", fmt::format("{:016x}", device.guid())},
          {"mac", describe(device.port().mac)},
          {"gids", gids},
          {"mtu", device.port().mtu},
          {"state", device.port().is_up ? "ACTIVE" : "DOWN"},
          {"interface", device.port().interface.empty() ? Json{} : Json(device.port().interface)},
          {"objects", object_counts([&](abi::ObjectKind kind) { return device.count(kind); })},
          {"multicast_groups", groups},
          {"cm_exchanges", device.cm().exchange_count()}};
}

Json client_status(const Attachment& client) {
  const device::Context& context = client.context();
  Json qps = Json::array();
  Json failed = Json::array();
  for (const transport::QueuePair* pair : context.queue_pairs()) {
    const transport::QpContext& qp = pair->context();
    qps.push_back(
        {{"qpn", raw(qp.qpn)}, {"type", describe(qp.type)}, {"state", describe(qp.attributes.state)}});
    if (!qp.failure.empty()) failed.push_back({{"qpn", raw(qp.qpn)}, {"reason", qp.failure}});
  }
  return {{"pid", client.pid()},
          {"device", context.device().name()},
          {"memory_access", client.has_direct_access() ? "process_vm" : "descriptor"},
          {"objects", object_counts([&](abi::ObjectKind kind) { return context.count(kind); })},
          {"qps", qps},
          {"failed_qps", failed}};
}

Json listener_status(pid_t pid, const rdmacm::Binding& binding) {
  return {{"pid", pid},
          {"port_space", describe(abi::PortSpace{binding.service.port_space})},
          {"address", describe(binding.address)},
          {"port", binding.service.port}};
}

/// A socket's path need not be UTF-8.
std::string to_text(const Json& report) {
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string status_report(const std::string& socket_path, const Services& services,
                          const std::list<Connection>& connections) {
  Json report{{"version", ROCEMU_VERSION},       {"pid", getpid()},          {"socket", socket_path},
              {"devices", Json::array()},        {"clients", Json::array()}, {"listeners", Json::array()},
              {"cm_ids", services.cm.id_count()}};
  for (const Adapter& adapter : services.adapters) {
    if (!adapter.device.is_removed()) report["devices"].push_back(device_status(adapter.device));
  }
  for (const Connection& connection : connections) {
    if (const Attachment* client = connection.attachment())
      report["clients"].push_back(client_status(*client));
    for (const rdmacm::Binding* binding : connection.cm().listeners())
      report["listeners"].push_back(listener_status(connection.pid(), *binding));
  }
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
