#include "emulator/daemon/monitor/monitor.hpp"

#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/daemon/monitor/incident_report.hpp"
#include "emulator/daemon/monitor/json.hpp"
#include "emulator/os/socket.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

using diagnosis::Incident;

/// Each trace can have a backlog of 4 MiB.
constexpr std::size_t kMostTraces = 16;

std::vector<const device::Device*> all_devices_in(const Adapters& adapters) {
  std::vector<const device::Device*> devices;
  for (const Adapter& adapter : adapters) devices.push_back(&adapter.device);
  return devices;
}

/// Explaining why a connection has failed reads every device. Any other CM event leaves the others running.
device::Barrier::Guard stop_devices_to_examine(const Adapters& adapters, const rdmacm::Id& id,
                                               const abi::CmEvent& event) {
  if (event.status != 0 && id.local_port() != nullptr) {
    for (const Adapter& adapter : adapters) {
      if (adapter.device.guid() == id.local_port()->guid()) return adapter.device.act_alone();
    }
  }
  return {nullptr, device::Barrier::Scope::kAllDevices};
}

}  // namespace

Monitor::Monitor(Adapters& adapters, Poller& poller)
    : adapters_{adapters},
      poller_{poller},
      examiner_{all_devices_in(adapters),
                [this](const std::string& device, wire::Qpn qpn) -> const Incident* {
                  const auto found =
                      std::find_if(recorded_.rbegin(), recorded_.rend(), [&](const IncidentRecord& each) {
                        return each.incident.has_stopped_qp && each.incident.qpn == qpn &&
                               each.incident.device == device;
                      });
                  return found != recorded_.rend() ? &found->incident : nullptr;
                }} {}

Monitor::~Monitor() {
  readers_.clear();
  update_tracing();
}

os::UniqueFd Monitor::open_trace(const abi::OpenTrace& request, std::string device,
                                 const ClientIdentity& reader) {
  clean_up();
  const auto traces =
      std::ranges::count_if(readers_, [](const Reader& each) { return !each.request.kinds.empty(); });
  if (!request.kinds.empty() && std::cmp_greater_equal(traces, kMostTraces))
    throw abi::ErrnoError{EBUSY, fmt::format("the daemon already has {} traces", kMostTraces)};
  const auto is_earlier_subscription = [&](const Reader& each) {
    return each.request.kinds.empty() && each.owner.is_same_as(reader);
  };
  if (request.kinds.empty()) std::erase_if(readers_, is_earlier_subscription);

  auto [ours, theirs] = os::open_socket_pair();
  readers_.emplace_back(request, std::move(device), reader, std::move(ours), *this);
  update_tracing();
  return std::move(theirs);
}

Monitor::Reader* Monitor::reader_of(abi::RunId run) {
  const auto found = std::ranges::find(readers_, run, [](const Reader& each) { return each.request.run; });
  return run != abi::RunId::kNone && found != readers_.end() ? &*found : nullptr;
}

std::shared_ptr<DeviceUsage> Monitor::usage_of(abi::RunId run) {
  const Reader* reader = reader_of(run);
  return reader != nullptr ? reader->usage : std::make_shared<DeviceUsage>();
}

bool Monitor::send_to_run(abi::RunId run, std::string_view line) {
  Reader* reader = reader_of(run);
  if (reader != nullptr) send(*reader, line);
  return reader != nullptr;
}

void Monitor::clean_up() {
  if (!std::exchange(has_closed_readers_, false)) return;
  std::erase_if(readers_, [](const Reader& each) { return !each.feed.is_open(); });
  update_tracing();
}

void Monitor::update_tracing() {
  abi::Flags<abi::TraceKind> wanted;
  for (const Reader& reader : readers_) {
    if (reader.feed.is_open()) wanted = wanted | reader.request.kinds;
  }
  for (Adapter& adapter : adapters_) {
    for (device::Port& port : adapter.device.ports()) {
      port.tracer.direct_to(*this, wanted);
    }
  }
}

void Monitor::write(const transport::PortSettings& port, abi::TraceKind kind, wire::Qpn qpn,
                    const transport::TraceText& text) {
  broadcast(port.device_name, kind, qpn, text);
}

void Monitor::broadcast(const std::string& device, abi::TraceKind kind, wire::Qpn qpn,
                        const transport::TraceText& text) {
  std::string line;
  for (Reader& reader : readers_) {
    const abi::OpenTrace& wanted = reader.request;
    if (!wanted.kinds.has(kind) || (!reader.device.empty() && reader.device != device) ||
        (wanted.qpn != 0 && wanted.qpn != raw(qpn)))
      continue;
    if (line.empty()) {
      line = to_text({{"kind", describe(kind)},
                      {"time", in_seconds(std::chrono::system_clock::now().time_since_epoch())},
                      {"device", text_or_null(device)},
                      {"qpn", number_or_null(qpn)},
                      {"name", text.name},
                      {"detail", text.detail}});
    }
    send(reader, line);
  }
}

void Monitor::send(Reader& reader, std::string_view line) {
  const std::scoped_lock lock{send_mutex_};
  if (reader.feed.is_open() && !reader.feed.write(line))
    adapters_.front().device.port().counters.add(transport::Counter::kTraceGaps);
}

void Monitor::on_failure(const device::Device& device, wire::Qpn qpn, const ClientIdentity& owner) {
  if (const transport::QueuePair* pair = device.find_qp(qpn)) record(examiner_.failure(device, *pair), owner);
}

void Monitor::record_if_stalled(const device::Device& device, const transport::QueuePair& pair,
                                const ClientIdentity& owner) {
  record_ended(examiner_.stall(device, pair, device.now()), owner);
}

void Monitor::record_if_stalled(const rdmacm::Id& id, const ClientIdentity& owner) {
  record_ended(examiner_.stall(id), owner);
}

void Monitor::record_ended(std::optional<Incident> stall, const ClientIdentity& owner) {
  if (!stall) return;
  stall->has_ended = true;
  record(std::move(*stall), owner);
}

void Monitor::on_failed_modify(const device::Device& device, wire::Qpn qpn, const abi::ModifyQp& request,
                               const abi::ErrnoError& error, const ClientIdentity& owner) {
  record(diagnosis::Examiner::refusal(device, qpn, request, error), owner);
}

void Monitor::on_cm_event(const rdmacm::Id& id, const abi::CmEvent& event, const ClientIdentity& owner) {
  const std::string device = id.local_port() != nullptr ? id.local_port()->device_name : "";
  if (adapters_.front().device.port().tracer.wants(abi::TraceKind::kCm)) {
    broadcast(device, abi::TraceKind::kCm, {},
              {std::string{describe(event.type)},
               fmt::format("process={} local={} port {} peer={} port {} status={}", owner.pid,
                           id.binding().address, id.binding().service.port,
                           wire::IpAddress{id.peer().address}, id.peer().port, event.status)});
  }
  const auto guard = stop_devices_to_examine(adapters_, id, event);
  if (std::optional<Incident> incident = examiner_.connection(id, event)) record(std::move(*incident), owner);
}

void Monitor::record(Incident incident, const ClientIdentity& owner) {
  if (recorded_.size() == kMostRecorded) {
    recorded_.pop_front();
    ++forgotten_;
  }
  const IncidentRecord& recorded =
      recorded_.emplace_back(IncidentRecord{std::move(incident), owner, std::chrono::system_clock::now()});
  const Incident& kept = recorded.incident;
  broadcast(kept.device, abi::TraceKind::kFailure, kept.qpn,
            {std::string{describe(kept.verdict.cause)}, kept.verdict.explanation});
  if (kept.kind != Incident::Kind::kConnection && !kept.is_orderly) notify_nearest_ancestor(recorded);
}

void Monitor::notify_nearest_ancestor(const IncidentRecord& recorded) {
  if (!recorded.owner.ancestry) return;
  for (const Process& ancestor : *recorded.owner.ancestry) {
    for (Reader& reader : readers_) {
      if (reader.request.kinds.empty() && ancestor.is_same_as(reader.owner) &&
          recorded.owner.is_visible_to(reader.owner.user))
        return send(reader, to_text(incident_json(recorded)));
    }
  }
}

}  // namespace rocemu::daemon
