#include "emulator/daemon/engine/data_path.hpp"

namespace rocemu::daemon {

void DataPath::add(Adapter& adapter) {
  devices_.push_back(&adapter.device);
  for (const Cable& cable : adapter.cables)
    paths_.push_back({cable, adapter.device,
                      cable.link.frames_forwarded() ? std::nullopt : std::optional{TimerHorizon{}}});
}

bool DataPath::turn(Time now) {
  bool worked = false;
  for (const Path& path : paths_) path.link.tick(now);
  for (device::Device* device : devices_) worked |= device->resume(now);
  worked |= collect_doorbells();
  worked |= transmit(now);
  worked |= receive(now);
  worked |= expire_timers(now);
  has_worked_ = worked;
  return worked;
}

bool DataPath::collect_doorbells() {
  bool rang = false;
  server_.for_each_client_context([&](ClientContext& client) {
    if (!client.doorbell().is_ringing() ||
        std::ranges::find(devices_, &client.context().device()) == devices_.end())
      return;
    rang = true;
    client.collect_doorbell();
  });
  return rang;
}

bool DataPath::transmit(Time now) {
  bool worked = false;
  // Whoever sends first gets the room in a full queue, so the next turn starts behind that port.
  const std::size_t first = first_to_transmit_;
  for (std::size_t step = 0; step < paths_.size(); ++step) {
    const std::size_t index = (first + step) % paths_.size();
    const Path& path = paths_[index];
    if (!path.device.wants_to_transmit(path.port)) continue;
    const std::span<MutableBytes> buffers = path.link.transmit_buffers();
    if (buffers.empty()) continue;
    const std::size_t count = path.device.transmit(path.port, buffers, now);
    if (count > 0) path.link.transmit(buffers.first(count));
    if (count > 0 && first_to_transmit_ == first) first_to_transmit_ = index + 1;
    worked |= count > 0 || path.device.wants_to_transmit(path.port);
  }
  return worked;
}

bool DataPath::receive(Time now) {
  bool worked = false;
  for (Path& path : paths_) {
    if (!path.port.takes_frames(now)) continue;
    const std::span<const Bytes> frames = path.link.receive();
    if (path.horizon) path.horizon->note_turn(now, frames.size(), has_worked_);
    if (frames.empty()) continue;
    path.device.receive(path.port, frames, now);
    worked = true;
  }
  return worked;
}

bool DataPath::expire_timers(Time now) {
  Time up_to = now;
  for (const Path& path : paths_) up_to = path.horizon ? std::min(up_to, path.horizon->get()) : up_to;
  bool worked = false;
  for (device::Device* device : devices_) {
    if (device->next_deadline() > up_to) continue;
    device->expire(up_to);
    worked = true;
  }
  return worked;
}

// A few writes that complete nothing at their target, and then a pause, are what a program that spins on
// memory looks like. That holds until something completes there, or data comes in bulk.
bool DataPath::is_memory_awaited() {
  using transport::Counter;
  constexpr std::uint64_t kBulk = 24;
  Arrivals now;
  for (const Path& path : paths_) {
    const transport::Counters& counters = path.port.counters;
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
