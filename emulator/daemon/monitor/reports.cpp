#include "emulator/daemon/monitor/reports.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/daemon/control/control_connection.hpp"
#include "emulator/daemon/monitor/incident_report.hpp"
#include "emulator/daemon/monitor/qp_report.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

constexpr Cost kCostOfVisit = 1;
constexpr Cost kCostOfLine = 4;
constexpr Cost kCostOfRecord = 64;

/// A walk over the connections that the viewer may see, and over the objects of each. It keeps its place by
/// numbers, so they may come and go between its steps.
class ClientCursor {
 public:
  explicit ClientCursor(const ReportQuery& query)
      : connections_{query.services.connections}, viewer_{query.viewer} {}

  /// Null at the end.
  const ControlConnection* next_connection() {
    restart_objects();
    for (auto next = connections_.upper_bound(number_); next != connections_.end(); ++next) {
      number_ = next->first;
      if (next->second.owner().is_visible_to(viewer_)) return &next->second;
    }
    return nullptr;
  }

  void restart_objects() {
    qp_ = {};
    id_ = {};
  }

  // These are null at the end, and once the connection has ended.
  const transport::QueuePair* next_qp() {
    const ClientContext* client = connection() != nullptr ? connection()->client_context() : nullptr;
    return client != nullptr ? client->context().next_qp(qp_) : nullptr;
  }
  const rdmacm::Id* next_id() { return connection() != nullptr ? connection()->cm().next_id(id_) : nullptr; }

  const ControlConnection* connection() const {
    const auto found = connections_.find(number_);
    return found != connections_.end() ? &found->second : nullptr;
  }

 private:
  const ControlConnections& connections_;
  uid_t viewer_;
  std::uint64_t number_ = 0;
  abi::Handle qp_{};
  CmClient::Place id_;
};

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

IncrementalTask write_device_status(const device::Device& device, JsonFile& out) {
  Json ports = Json::array();
  std::size_t exchanges = 0;
  for (const device::Port& port : device.ports()) {
    ports.push_back(port_status(port));
    exchanges += port.cm().id_count();
  }
  Json status{{"name", device.name()}, {"guid", fmt::format("{:016x}", device.guid())}};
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

Json named(const transport::Counters& counters) {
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
    // There can be a quarter of a million, and text is made ten times as fast as a `Json`.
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
    for (const AttachedPort& port : adapter.ports) buffers += port.link.buffers_in_use();
  }
  return {{"cm_ids", services.cm.id_count()},
          {"capture", text_or_null(services.capture.path())},
          {"fault_rules", services.rules.entries().size()},
          {"resources", {{"buffers", buffers}, {"heap_bytes", query.heap_bytes}}}};
}

IncrementalTask write_status(const ReportQuery& query, JsonFile& out) {
  out.add_fields({{"version", ROCEMU_VERSION}, {"pid", getpid()}, {"socket", query.services.socket_path}});
  out.open_array("devices");
  for (const Adapter& adapter : query.services.adapters) {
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

Json device_counters(const device::Device& device, const std::vector<transport::Counters>& of_ports) {
  Json ports = Json::array();
  transport::Counters sum;
  for (const transport::Counters& counters : of_ports) {
    ports.push_back({{"counters", named(counters)}});
    sum += counters;
  }
  return {{"name", device.name()},
          {"guid", fmt::format("{:016x}", device.guid())},
          {"removed", device.is_removed()},
          {"counters", named(sum)},
          {"ports", ports}};
}

// All are copied at one moment, so that what one device has sent can be compared with what another has
// received.
IncrementalTask write_counters(const Adapters& adapters, JsonFile& out) {
  std::vector<std::vector<transport::Counters>> copies(adapters.size());
  for (std::size_t index = 0; index < adapters.size(); ++index) {
    for (const device::Port& port : adapters[index].device.ports()) copies[index].push_back(port.counters);
  }
  out.open_array("devices");
  for (std::size_t index = 0; index < adapters.size(); ++index) {
    out.add_element(device_counters(adapters[index].device, copies[index]));
    co_yield 2 * kCostOfRecord;
  }
}

/// Returns what it has cost.
using QpVisitor =
    std::function<Cost(const device::Device&, const transport::QueuePair&, const ClientIdentity&)>;

/// Those that were asked for, and may be seen. One that processes share comes once.
IncrementalTask visit_qps(const ReportQuery& query, QpVisitor visit) {
  std::set<std::pair<const device::Device*, wire::Qpn>> shared;
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    const ClientContext* client = cursor.connection()->client_context();
    if (client == nullptr) continue;
    const device::Device& device = client->context().device();
    if (query.request.guid != 0 && query.request.guid != device.guid()) continue;
    while (const transport::QueuePair* pair = cursor.next_qp()) {
      const transport::QpContext& qp = pair->context();
      const bool is_wanted = (query.request.qpn == 0 || query.request.qpn == raw(qp.qpn)) &&
                             (qp.type != abi::QpType::kXrcReceive || shared.emplace(&device, qp.qpn).second);
      co_yield is_wanted ? visit(device, *pair, client->owner()) : kCostOfVisit;
    }
  }
}

// Each takes two kilobytes, so only so many are listed.
IncrementalTask write_qps(const ReportQuery& query, JsonFile& out) {
  constexpr std::size_t kMostListed = 1024;
  const bool is_whole = query.request.subject == abi::Report::Subject::kQps;
  std::size_t count = 0;
  const QpVisitor list = [&](const device::Device& /*device*/, const transport::QueuePair& pair,
                             const ClientIdentity& owner) {
    const transport::QpCounters& counters = pair.context().diagnostics.counters();
    const bool is_idle =
        counters[transport::Counter::kSentPackets] + counters[transport::Counter::kReceivedPackets] == 0;
    if ((!is_whole && is_idle) || ++count > kMostListed) return kCostOfVisit;
    out.add_element(is_whole ? qp_context(pair, owner.pid, query.services.clock())
                             : qp_summary(pair.context(), owner.pid));
    return kCostOfRecord;
  };
  out.open_array("qps");
  for (const Cost cost : visit_qps(query, list)) co_yield cost;
  out.close();
  out.add_fields({{"unlisted", count - std::min(count, kMostListed)}});
}

/// The incidents that were asked for, and may be seen.
class IncidentList {
 public:
  explicit IncidentList(const ReportQuery& query) : query_{query} {
    for (const Adapter& adapter : query.services.adapters) {
      if (adapter.device.guid() == query.request.guid) device_ = adapter.device.name();
    }
  }

  void add(const IncidentRecord& recorded) {
    const diagnosis::Incident& incident = recorded.incident;
    if (recorded.owner.is_visible_to(query_.viewer) && (device_.empty() || device_ == incident.device) &&
        (query_.request.qpn == 0 || query_.request.qpn == raw(incident.qpn)))
      by_time_.emplace(recorded.when, recorded);
  }

  void add_drops(const device::Device& device) {
    ClientIdentity operators;
    operators.user = geteuid();
    const Time now = query_.services.clock();
    for (const diagnosis::Incident& drops : diagnosis::Examiner::drops(device))
      add({drops, operators, std::chrono::system_clock::now() - (now - drops.time)});
  }

  /// The subject is what `Examiner::stall` takes. Returns what that has cost.
  Cost add_stall(const ClientIdentity& owner, const auto&... subject) {
    std::optional<diagnosis::Incident> stall = stalls_ < Monitor::kMostRecorded
                                                   ? query_.services.monitor.examiner().stall(subject...)
                                                   : std::nullopt;
    if (!stall) return kCostOfVisit;
    ++stalls_;
    add({std::move(*stall), owner, std::chrono::system_clock::now()});
    return kCostOfRecord;
  }

  IncrementalTask write(JsonFile& out) {
    for (; !by_time_.empty(); by_time_.erase(by_time_.begin())) {
      out.add_element(incident_json(by_time_.begin()->second));
      co_yield kCostOfRecord;
    }
  }

 private:
  const ReportQuery& query_;
  std::string device_;
  std::size_t stalls_ = 0;
  std::multimap<std::chrono::system_clock::time_point, IncidentRecord> by_time_;
};

// What is recorded is read last, so that a stall which turns into a failure meanwhile is not missed.
IncrementalTask write_incidents(const ReportQuery& query, JsonFile& out) {
  IncidentList incidents{query};
  const QpVisitor examine = [&](const device::Device& device, const transport::QueuePair& pair,
                                const ClientIdentity& owner) {
    return incidents.add_stall(owner, device, pair, query.services.clock());
  };
  for (const Cost cost : visit_qps(query, examine)) co_yield cost;
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    while (const rdmacm::Id* id = cursor.next_id())
      co_yield incidents.add_stall(cursor.connection()->owner(), *id);
  }
  for (const Adapter& adapter : query.services.adapters) {
    incidents.add_drops(adapter.device);
    co_yield kCostOfRecord;
  }
  const Monitor& monitor = query.services.monitor;
  for (const IncidentRecord& recorded : monitor.recorded()) incidents.add(recorded);
  const std::uint64_t forgotten = monitor.forgotten();
  out.open_array("incidents");
  for (const Cost cost : incidents.write(out)) co_yield cost;
  out.close();
  out.add_fields({{"forgotten", forgotten}});
}

IncrementalTask write_rules(const fabric::RuleSet& rules, JsonFile& out) {
  Json list = Json::array();
  for (const fabric::RuleSet::Entry& entry : rules.entries())
    list.push_back({{"id", entry.id},
                    {"rule", entry.rule.text},
                    {"matches", entry.matches},
                    {"hits", entry.hits},
                    {"overflows", entry.overflows}});
  out.add_fields({{"seed", rules.seed()}, {"rules", list}});
  co_return;
}

}  // namespace

IncrementalTask write_report(const ReportQuery& query, JsonFile& out) {
  switch (query.request.subject) {
    using enum abi::Report::Subject;
    case kStatus: return write_status(query, out);
    case kCounters: return write_counters(query.services.adapters, out);
    case kQps:
    case kBusyQps: return write_qps(query, out);
    case kIncidents: return write_incidents(query, out);
    case kRules: return write_rules(query.services.rules, out);
  }
  throw abi::ErrnoError{EINVAL, "no such report"};
}

}  // namespace rocemu::daemon
