// The one port of `--sim-port`: a Unix socket to a hardware simulator, which owns the clock.
#pragma once

#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/engine/wire_adapter.hpp"
#include "emulator/daemon/netdev/own_stack.hpp"
#include "emulator/daemon/netdev/simulator_link.hpp"

namespace rocemu::daemon {

/// The poller's handlers throw if the simulator breaks the framing.
class SimulatorPort final : public PortProvider {
 public:
  struct Settings {
    std::string path;
    /// It has at least one address.
    netdev::OwnStack::Settings stack;
    std::uint32_t mtu = wire::kMaxMtu;
  };

  explicit SimulatorPort(Settings settings);

  void open(const AttachPort& attach, Poller& poller, const LiveCapture& capture) override;
  bool is_wire() const override { return true; }
  SimulatorPort* simulator() override { return this; }

  /// It stands at zero until a simulator connects.
  Time now() const { return link_.now(); }
  bool is_stepping() const { return link_.is_stepping(); }
  /// There is only one simulation in the port's life, since its time cannot start again.
  bool has_ended() const { return has_ended_; }
  /// Lets the simulator go on. See `SimulatorLink::end_step`.
  void end_step(Time wake);
  void request_reset() { link_.request_reset(); }

 private:
  void remind_later();
  void accept(Listener& listener);
  void read();
  void write();

  Settings settings_;
  netdev::SimulatorLink link_;
  netdev::OwnStack stack_;
  std::optional<WireAdapter> adapter_;
  Poller* poller_ = nullptr;
  std::optional<Listener> listener_;
  std::optional<Poller::Watch> listener_watch_;
  os::UniqueFd reminder_;
  std::optional<Poller::Watch> reminder_watch_;
  os::UniqueFd connection_;
  std::optional<Poller::Watch> connection_watch_;
  bool has_begun_ = false;
  bool has_ended_ = false;
};

}  // namespace rocemu::daemon
