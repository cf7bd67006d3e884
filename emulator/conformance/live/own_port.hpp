// A port that the tester opens for itself, on a wire or on a simulator.
#pragma once

#include "emulator/conformance/live/live_port.hpp"
#include "emulator/daemon/device_set.hpp"
#include "emulator/daemon/netdev/wire_port.hpp"

namespace rocemu::conformance {

/// The port gets a device as in a daemon, which follows its addresses and its MTU. That device never takes a
/// turn, so the only RoCE packets are the tester's.
class OwnPort final : public LivePort {
 public:
  struct Settings {
    wire::IpAddress peer;
    /// For a peer that does not answer ARP.
    std::optional<wire::MacAddress> peer_mac;
    /// A pcap file for all frames.
    std::optional<std::string> capture;
  };

  /// Waits for the link to come up, or for the simulator to connect. Throws with the cause.
  OwnPort(std::unique_ptr<daemon::PortProvider> provider, Settings settings);

  wire::Route route() const override { return route_; }
  std::uint32_t mtu() const override { return port_.mtu; }
  bool reaches_peer() override;
  Time now() const override;
  void send(Bytes frame) override;
  /// Has the simulator's bench reset its design.
  void reset_simulated_design();

 private:
  void collect() override;
  void pass_time(Time deadline) override;
  void await_link();
  /// Between its calls, the port holds a step of the simulator, so that time stands still.
  void await_step();

  Settings settings_;
  daemon::Poller poller_;
  daemon::LiveCapture capture_;
  daemon::DeviceSet devices_;
  daemon::SimulatorPort* simulator_;
  device::Port& port_;
  netdev::WirePort& link_;
  wire::Route route_;
};

}  // namespace rocemu::conformance
