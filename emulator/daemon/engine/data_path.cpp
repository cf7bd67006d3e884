#include "emulator/daemon/engine/data_path.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace rocemu::daemon {

DataPath::DataPath(const ControlServer& server, const std::vector<Adapter*>& adapters) : server_{server} {
  assign(adapters);
}

void DataPath::assign(const std::vector<Adapter*>& adapters) {
  devices_.clear();
  ports_.clear();
  for (Adapter* adapter : adapters) {
    devices_.push_back(&adapter->device);
    for (AttachedPort& port : adapter->ports)
      ports_.push_back({adapter->device, port.pipeline, port.link,
                        port.pipeline.is_on_switch() ? std::nullopt : std::optional{TimerHorizon{}}});
  }
}

bool DataPath::serves(const ClientContext& client) const {
  return std::ranges::find(devices_, &client.context().device()) != devices_.end();
}

bool DataPath::turn(Time now) {
  bool worked = false;
  for (const ServedPort& port : ports_) {
    port.link.tick(now);
    worked |= port.pipeline.deliver_due_frames(now);
  }
  for (device::Device* device : devices_) worked |= device->resume(now);
  has_rung_ = collect_doorbells();
  worked |= has_rung_;
  worked |= transmit(now);
  worked |= receive(now);
  worked |= expire_timers(now);
  // A control request may have flushed a QP, so this is needed after an idle turn too.
  for_each_client([now](ClientContext& client) { client.announce_updates(now); });
  has_worked_ = worked;
  return worked;
}

Time DataPath::next_deadline() const {
  Time deadline = kNever;
  for (const ServedPort& port : ports_)
    deadline = std::min(
        {deadline, port.device.next_deadline(), port.pipeline.next_deadline(), port.link.next_deadline()});
  return deadline;
}

bool DataPath::collect_doorbells() {
  bool rang = false;
  server_.for_each_client_context([&](ClientContext& client) {
    if (!client.doorbell().is_ringing() || !serves(client)) return;
    rang = true;
    client.collect_doorbell();
  });
  return rang;
}

bool DataPath::transmit(Time now) {
  bool worked = false;
  // Whoever sends first gets the room in a full queue, so the next turn starts behind that port.
  const std::size_t first = first_to_transmit_;
  for (std::size_t step = 0; step < ports_.size(); ++step) {
    const std::size_t index = (first + step) % ports_.size();
    const ServedPort& port = ports_[index];
    if (!port.pipeline.wants_to_transmit() || port.pipeline.is_stalled()) continue;
    const std::span<MutableBytes> buffers = port.link.transmit_buffers();
    if (buffers.empty()) continue;
    const std::size_t count = port.pipeline.transmit(buffers, now);
    if (count > 0) {
      port.link.transmit(buffers.first(count));
      port.pipeline.count_undelivered();
      if (first_to_transmit_ == first) first_to_transmit_ = index + 1;
    }
    worked |= count > 0 || port.pipeline.wants_to_transmit();
  }
  return worked;
}

bool DataPath::receive(Time now) {
  bool worked = false;
  for (ServedPort& port : ports_) {
    if (!port.pipeline.takes_frames(now)) continue;
    const std::span<const Bytes> frames = port.link.receive();
    if (port.horizon) port.horizon->note_turn(now, frames.size(), has_worked_);
    if (frames.empty()) continue;
    port.pipeline.receive(frames, now);
    worked = true;
  }
  return worked;
}

bool DataPath::expire_timers(Time now) {
  Time up_to = now;
  for (const ServedPort& port : ports_) up_to = port.horizon ? std::min(up_to, port.horizon->get()) : up_to;
  bool worked = false;
  for (device::Device* device : devices_) {
    if (device->next_deadline() > up_to) continue;
    device->expire(up_to);
    worked = true;
  }
  return worked;
}

// A program that spins on its memory, as ib_write_lat does, shows as a few writes that make no CQE at their
// target, and then a pause. The guess stands until something else arrives, or data comes in bulk.
bool DataPath::is_memory_awaited() {
  using transport::Counter;
  constexpr std::uint64_t kBulk = 24;
  Arrivals now;
  for (const ServedPort& port : ports_) {
    const transport::Counters& counters = port.pipeline.port().counters;
    now.packets += counters[Counter::kReceivedPackets];
    now.writes += counters[Counter::kWritesServed];
    now.others += counters[Counter::kCompletedReceives] + counters[Counter::kReadsServed] +
                  counters[Counter::kAtomicsServed];
  }
  const Arrivals before = std::exchange(arrivals_, now);
  if (now.writes != before.writes || now.others != before.others)
    is_memory_awaited_ =
        now.writes - before.writes > now.others - before.others && now.packets - before.packets < kBulk;
  return is_memory_awaited_;
}

}  // namespace rocemu::daemon
