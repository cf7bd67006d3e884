#include "emulator/host/reports.hpp"

#include <malloc.h>

#include "emulator/abi/names.hpp"
#include "emulator/abi/refusal.hpp"
#include "emulator/host/incident_report.hpp"
#include "emulator/host/qp_report.hpp"
#include "wire/format.hpp"

namespace rocemu::host {
namespace {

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
          {"interface", text_or_null(port.interface)}};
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
    if (!qp.failure.reason.empty()) failed.push_back({{"qpn", raw(qp.qpn)}, {"reason", qp.failure.reason}});
  }
  return {{"pid", client.owner().pid},
          {"device", context.device().name()},
          {"memory_access", client.has_direct_access() ? "process_vm" : "descriptor"},
          {"mapped_regions", client.mapped_regions()},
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

Json resources(const Adapters& adapters) {
  std::size_t buffers = 0;
  for (const Adapter& adapter : adapters) {
    for (const Cable& cable : adapter.cables) buffers += cable.link.buffers_in_use();
  }
  const struct mallinfo2 heap = mallinfo2();
  return {{"buffers", buffers}, {"heap_bytes", heap.uordblks + heap.hblkhd}};
}

Json status_report(const Inquiry& inquiry) {
  const Services& services = inquiry.services;
  Json report{{"version", ROCEMU_VERSION},
              {"pid", getpid()},
              {"socket", inquiry.socket_path},
              {"devices", Json::array()},
              {"clients", Json::array()},
              {"listeners", Json::array()},
              {"cm_ids", services.cm.id_count()},
              {"capture", text_or_null(services.capture.path())},
              {"fault_rules", services.rules.entries().size()},
              {"resources", resources(services.adapters)}};
  for (const Adapter& adapter : services.adapters) {
    if (!adapter.device.is_removed()) report["devices"].push_back(device_status(adapter.device));
  }
  for (const Connection& connection : inquiry.connections) {
    if (!connection.owner().is_visible_to(inquiry.viewer)) continue;
    if (const Attachment* client = connection.attachment())
      report["clients"].push_back(client_status(*client));
    for (const rdmacm::Id* id : connection.cm().ids()) {
      if (id->binding().listener != nullptr)
        report["listeners"].push_back(listener_status(connection.owner().pid, id->binding()));
    }
  }
  return report;
}

Json counters_report(const Adapters& adapters) {
  Json devices = Json::array();
  for (const Adapter& adapter : adapters) {
    Json ports = Json::array();
    for (const device::Port& port : adapter.device.ports())
      ports.push_back({{"counters", named(port.counters)}});
    devices.push_back({{"name", adapter.device.name()},
                       {"guid", fmt::format("{:016x}", adapter.device.guid())},
                       {"removed", adapter.device.is_removed()},
                       {"counters", named(adapter.device.counters())},
                       {"ports", ports}});
  }
  return {{"devices", devices}};
}

/// Those that were asked for, and may be seen. One that processes share comes once.
template <typename Visit>
void for_each_qp(const Inquiry& inquiry, Visit visit) {
  std::set<const transport::QueuePair*> shared;
  for (const Connection& connection : inquiry.connections) {
    const Attachment* client = connection.attachment();
    if (client == nullptr || !client->owner().is_visible_to(inquiry.viewer)) continue;
    const device::Device& device = client->context().device();
    if (inquiry.request.guid != 0 && inquiry.request.guid != device.guid()) continue;
    for (const transport::QueuePair* pair : client->context().queue_pairs()) {
      const transport::QpContext& qp = pair->context();
      if (inquiry.request.qpn != 0 && inquiry.request.qpn != raw(qp.qpn)) continue;
      if (qp.type != abi::QpType::kXrcReceive || shared.insert(pair).second)
        visit(device, *pair, client->owner());
    }
  }
}

// The engine waits while a report is made, so one lists only so many.
Json qps_report(const Inquiry& inquiry) {
  constexpr std::size_t kMostListed = 1024;
  const bool is_whole = inquiry.request.subject == abi::Report::Subject::kQps;
  Json qps = Json::array();
  std::size_t unlisted = 0;
  for_each_qp(inquiry, [&](const device::Device& /*device*/, const transport::QueuePair& pair, Owner owner) {
    const transport::Counters& counters = pair.context().counters;
    if (!is_whole &&
        counters[transport::Counter::kSentPackets] + counters[transport::Counter::kReceivedPackets] == 0)
      return;
    if (qps.size() == kMostListed) {
      ++unlisted;
    } else {
      qps.push_back(is_whole ? qp_context(pair, owner.pid, inquiry.now)
                             : qp_summary(pair.context(), owner.pid));
    }
  });
  return {{"qps", qps}, {"unlisted", unlisted}};
}

Json incidents_report(const Inquiry& inquiry) {
  const Monitor& monitor = inquiry.services.monitor;
  std::string wanted;
  for (const Adapter& adapter : inquiry.services.adapters) {
    if (adapter.device.guid() == inquiry.request.guid) wanted = adapter.device.name();
  }
  const auto wall_clock = std::chrono::system_clock::now();
  Json incidents = Json::array();
  const auto add = [&](const Recorded& recorded) {
    const diagnosis::Incident& incident = recorded.incident;
    if (recorded.owner.is_visible_to(inquiry.viewer) && (wanted.empty() || wanted == incident.device) &&
        (inquiry.request.qpn == 0 || inquiry.request.qpn == raw(incident.qpn)))
      incidents.push_back(incident_json(recorded));
  };
  for (const Adapter& adapter : inquiry.services.adapters) {
    for (const diagnosis::Incident& drops : diagnosis::Examiner::drops(adapter.device))
      add({.incident = drops, .owner = {.user = geteuid()}, .when = wall_clock - (inquiry.now - drops.time)});
  }
  std::ranges::for_each(monitor.recorded(), add);
  std::size_t stalls = 0;
  const auto add_stall = [&](Owner owner, const auto&... subject) {
    std::optional<diagnosis::Incident> stall =
        stalls < Monitor::kMostRecorded ? monitor.examiner().stall(subject...) : std::nullopt;
    if (!stall) return;
    ++stalls;
    add({std::move(*stall), owner, wall_clock});
  };
  for_each_qp(inquiry, [&](const device::Device& device, const transport::QueuePair& pair, Owner owner) {
    add_stall(owner, device, pair, inquiry.now);
  });
  for (const Connection& connection : inquiry.connections) {
    for (const rdmacm::Id* id : connection.cm().ids()) add_stall(connection.owner(), *id);
  }
  return {{"incidents", incidents}, {"forgotten", monitor.forgotten()}};
}

Json rules_report(const faults::RuleSet& rules) {
  Json list = Json::array();
  for (const faults::RuleSet::Entry& entry : rules.entries())
    list.push_back({{"id", entry.id},
                    {"rule", entry.rule.text},
                    {"matches", entry.matches},
                    {"hits", entry.hits},
                    {"overflows", entry.overflows}});
  return {{"seed", rules.seed()}, {"rules", list}};
}

}  // namespace

std::string make_report(const Inquiry& inquiry) {
  switch (inquiry.request.subject) {
    using enum abi::Report::Subject;
    case kStatus: return to_text(status_report(inquiry));
    case kCounters: return to_text(counters_report(inquiry.services.adapters));
    case kQps:
    case kBusyQps: return to_text(qps_report(inquiry));
    case kIncidents: return to_text(incidents_report(inquiry));
    case kRules: return to_text(rules_report(inquiry.services.rules));
  }
  throw abi::Refusal{EINVAL, "no such report"};
}

}  // namespace rocemu::host
