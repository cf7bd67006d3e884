// One turn of some devices: doorbells, then frames out, then frames in, then timers. One thread takes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "emulator/daemon/control/control_server.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/timer_horizon.hpp"

namespace rocemu::daemon {

class DataPath {
 public:
  struct ServedPort {
    device::Device& device;
    fabric::PortPipeline& pipeline;
    netdev::FramePort& link;
    /// The built-in switch needs no horizon, since there a device can see which frames are still on their
    /// way.
    std::optional<TimerHorizon> horizon;
  };

  DataPath(const ControlServer& server, const std::vector<Adapter*>& adapters);

  /// Serves these devices from the next turn on.
  void assign(const std::vector<Adapter*>& adapters);

  const std::vector<ServedPort>& ports() const { return ports_; }
  /// Visits the clients of these devices.
  template <typename Visit>
  void for_each_client(Visit visit) const {
    server_.for_each_client_context([&](ClientContext& client) {
      if (serves(client)) visit(client);
    });
  }
  /// Takes one bounded step for every device. Returns true if there was anything to do.
  bool turn(Time now);
  /// When a timer of a device, a pipeline or a link is next due.
  Time next_deadline() const;
  /// Whether the last turn found a doorbell ringing.
  bool has_rung() const { return has_rung_; }
  /// Guesses whether a program is spinning on its memory, from the packets that have arrived since the last
  /// call.
  bool is_memory_awaited();

 private:
  struct Arrivals {
    std::uint64_t packets = 0;
    std::uint64_t writes = 0;
    std::uint64_t others = 0;
  };

  bool serves(const ClientContext& client) const;
  bool collect_doorbells();
  bool transmit(Time now);
  bool receive(Time now);
  bool expire_timers(Time now);

  const ControlServer& server_;
  std::vector<device::Device*> devices_;
  std::vector<ServedPort> ports_;
  std::size_t first_to_transmit_ = 0;
  bool has_rung_ = false;
  bool has_worked_ = false;
  Arrivals arrivals_;
  bool is_memory_awaited_ = false;
};

}  // namespace rocemu::daemon
