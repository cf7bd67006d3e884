#include "emulator/daemon/monitor/status_report.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "emulator/abi/names.hpp"
#include "emulator/daemon/monitor/client_cursor.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

/// Indexed by `abi::ObjectKind`.
constexpr std::array kObjectFields{
    "flows", "flow_counters", "qps",      "ind_tables",     "wqs", "ahs", "mws", "mrs", "dms", "srqs",
    "xrcds", "cqs",           "channels", "parent_domains", "pds"};
static_assert(kObjectFields.size() == abi::kObjectKinds);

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
          {"interface", text_or_null(port.interface)}};
}

IncrementalTask write_device_status(const device::Device& device, JsonFile& out) {
  Json ports = Json::array();
  std::size_t exchanges = 0;
  for (const device::Port& port : device.ports()) {
    ports.push_back(port_status(port));
    exchanges += port.cm().id_count();
  }
  Json status{{"name", device.name()},
              {"guid", fmt::format("{:016x}", device.guid())},
              {"node", text_or_null(device.port().node)}};
  status.update(ports.front());
  status.update(Json{{"ports", ports},
                     {"pkeys", device.port().pkeys},
                     {"objects", object_counts([&](abi::ObjectKind kind) { return device.count(kind); })}});
  out.open_object();
  out.add_fields(status);
  out.open_array("multicast_groups");
  const device::MulticastGroups::Members& groups = device.groups().all();
  for (auto group = groups.begin(); group != groups.end();) {
    const wire::IpAddress address = group->first;
    out.add_element({{"address", describe(address)}, {"qpns", group->second}});
    co_yield kCostOfLine + (group->second.size() / 8);
    group = groups.upper_bound(address);
  }
  out.close();
  out.add_fields({{"cm_exchanges", exchanges}});
  out.close();
  co_yield kCostOfRecord;
}

Json client_summary(const ClientContext& client) {
  const device::Context& context = client.context();
  return {{"pid", client.owner().pid},
          {"device", context.device().name()},
          {"memory_access", client.memory().direct_access() ? "process_vm" : "descriptor"},
          {"mapped_regions", client.mapped_regions()},
          {"objects", object_counts([&](abi::ObjectKind kind) { return context.count(kind); })}};
}

IncrementalTask write_client_status(ClientCursor& cursor, JsonFile& out) {
  const ClientContext& client = *cursor.connection()->client_context();
  const std::uint64_t lost_events = client.lost_events();
  out.open_object();
  out.add_fields(client_summary(client));
  out.open_array("qps");
  while (const transport::QueuePair* pair = cursor.next_qp()) {
    const transport::QpContext& qp = pair->context();
    // There can be a quarter of a million QPs, and formatting text is ten times as fast as building a `Json`.
    out.add_text(fmt::format(R"({{"qpn":{},"type":"{}","state":"{}"}})", raw(qp.qpn), describe(qp.type),
                             describe(qp.attributes.state)));
    co_yield kCostOfVisit;
  }
  out.close();
  out.open_array("failed_qps");
  cursor.restart_objects();
  while (const transport::QueuePair* pair = cursor.next_qp()) {
    const transport::QpContext& qp = pair->context();
    const bool has_failed = !qp.diagnostics.failure().reason.empty();
    if (has_failed) out.add_element({{"qpn", raw(qp.qpn)}, {"reason", qp.diagnostics.failure().reason}});
    co_yield has_failed ? kCostOfLine : kCostOfVisit;
  }
  out.close();
  out.add_fields({{"lost_events", lost_events}});
  out.close();
  co_yield kCostOfRecord / 4;
}

Json listener_status(pid_t pid, const rdmacm::Binding& binding) {
  return {{"pid", pid},
          {"port_space", describe(abi::PortSpace{binding.service.port_space})},
          {"address", describe(binding.address)},
          {"port", binding.service.port}};
}

IncrementalTask write_listeners(const ReportQuery& query, JsonFile& out) {
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    while (const rdmacm::Id* id = cursor.next_id()) {
      const bool listens = id->binding().listener != nullptr;
      if (listens) out.add_element(listener_status(cursor.connection()->owner().pid, id->binding()));
      co_yield listens ? kCostOfLine : kCostOfVisit;
    }
    co_yield kCostOfVisit;
  }
}

Json status_totals(const ReportQuery& query) {
  const ControlServices& services = query.services;
  std::size_t buffers = 0;
  for (const Adapter& adapter : services.adapters) {
    for (const AttachedPort& port : adapter.ports)
      buffers += adapter.is_unplugged ? 0 : port.link.buffers_in_use();
  }
  return {{"cm_ids", services.cm.id_count()},
          {"capture", text_or_null(services.capture.path())},
          {"fault_rules", services.rules.entries().size()},
          {"resources", {{"buffers", buffers}, {"heap_bytes", query.heap_bytes}}}};
}

}  // namespace

IncrementalTask write_status(const ReportQuery& query, JsonFile& out) {
  out.add_fields({{"version", ROCEMU_VERSION}, {"pid", getpid()}, {"socket", query.services.socket_path}});
  out.open_array("devices");
  // NOLINTNEXTLINE(modernize-loop-convert): a device may be added meanwhile, which invalidates iterators.
  for (std::size_t index = 0; index < query.services.adapters.size(); ++index) {
    const Adapter& adapter = query.services.adapters[index];
    if (adapter.device.is_removed()) continue;
    for (const Cost cost : write_device_status(adapter.device, out)) co_yield cost;
  }
  out.close();
  out.open_array("clients");
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    if (cursor.connection()->client_context() == nullptr) continue;
    for (const Cost cost : write_client_status(cursor, out)) co_yield cost;
  }
  out.close();
  out.open_array("listeners");
  for (const Cost cost : write_listeners(query, out)) co_yield cost;
  out.close();
  out.add_fields(status_totals(query));
}

}  // namespace rocemu::daemon
