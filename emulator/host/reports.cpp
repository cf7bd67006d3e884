#include "emulator/host/reports.hpp"

#include <nlohmann/json.hpp>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::host {
namespace {

using Json = nlohmann::ordered_json;

/// By `abi::ObjectKind`.
constexpr std::array<const char*, abi::kObjectKinds> kObjectFields{
    "qps", "ahs", "mws", "mrs", "dms", "srqs", "xrcds", "cqs", "channels", "parent_domains", "pds"};

template <typename Count>
Json object_counts(Count count) {
  Json counts;
  for (std::size_t kind = 0; kind < abi::kObjectKinds; ++kind) {
    counts[kObjectFields.at(kind)] = count(static_cast<abi::ObjectKind>(kind));
  }
  return counts;
}

Json port_status(const device::Port& port) {
  Json gids = Json::array();
  for (const wire::IpAddress& address : port.gids) gids.push_back(describe(address));
  return {{"mac", describe(port.mac)},
          {"gids", gids},
          {"mtu", port.mtu},
          {"state", port.is_up ? "ACTIVE" : "DOWN"},
          {"interface", port.interface.empty() ? Json{} : Json(port.interface)}};
}

Json device_status(const device::Device& device) {
  Json groups = Json::array();
  for (const auto& [address, members] : device.groups().all())
    groups.push_back({{"address", describe(address)}, {"qpns", members}});
  Json ports = Json::array();
  std::size_t exchanges = 0;
  for (const device::Port& port : device.ports()) {
    ports.push_back(port_status(port));
    exchanges += port.cm().exchange_count();
  }
  Json status{{"name", device.name()}, {"guid", fmt::format("{:016x}", device.guid())}};
  status.update(ports.front());
  status.update(Json{{"ports", ports},
                     {"pkeys", device.port().pkeys},
                     {"objects", object_counts([&](abi::ObjectKind kind) { return device.count(kind); })},
                     {"multicast_groups", groups},
                     {"cm_exchanges", exchanges}});
  return status;
}

Json named(const transport::Counters& counters) {
  Json values;
  for (std::size_t index = 0; index < transport::kCounterCount; ++index) {
    const auto counter = static_cast<transport::Counter>(index);
    values[std::string{describe(counter)}] = counters[counter];
  }
  return values;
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
          {"failed_qps", failed},
          {"lost_events", client.lost_events()}};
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
    Json ports = Json::array();
    for (const device::Port& port : adapter.device.ports())
      ports.push_back({{"counters", named(port.counters)}});
    devices.push_back(
        {{"name", adapter.device.name()}, {"counters", named(adapter.device.counters())}, {"ports", ports}});
  }
  return to_text({{"devices", devices}});
}

}  // namespace rocemu::host
