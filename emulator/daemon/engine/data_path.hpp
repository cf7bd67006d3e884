// The turns of some devices, which one thread takes.
#pragma once

#include "emulator/daemon/control/control_server.hpp"
#include "emulator/daemon/engine/timer_horizon.hpp"

namespace rocemu::daemon {

class DataPath {
 public:
  struct Path : Cable {
    device::Device& device;
    /// None on the built-in switch, where a device can see what is still on its way.
    std::optional<TimerHorizon> horizon;
  };

  explicit DataPath(const ControlServer& server) : server_{server} {}
  void add(Adapter& adapter);

  const std::vector<Path>& paths() const { return paths_; }
  /// One bounded step for every device. True if there was anything to do.
  bool turn(Time now);
  /// Whether a program seems to be spinning on memory, by what has arrived since the last call.
  bool is_memory_awaited();

 private:
  struct Arrivals {
    std::uint64_t packets = 0;
    std::uint64_t writes = 0;
    std::uint64_t others = 0;
  };

  bool collect_doorbells();
  bool transmit(Time now);
  bool receive(Time now);
  bool expire_timers(Time now);

  const ControlServer& server_;
  std::vector<device::Device*> devices_;
  std::vector<Path> paths_;
  std::size_t first_to_transmit_ = 0;
  bool has_worked_ = false;
  Arrivals arrivals_;
  bool is_memory_awaited_ = false;
};

}  // namespace rocemu::daemon
