// A port that the tester borrows from a running daemon. This is the way to a peer on the built-in switch.
#pragma once

#include "emulator/capture/live/tap_client.hpp"
#include "emulator/conformance/live/live_port.hpp"

namespace rocemu::conformance {

class BorrowedPort final : public LivePort {
 public:
  /// Throws if the daemon cannot reach the peer.
  BorrowedPort(const std::string& daemon_socket, const wire::IpAddress& peer)
      : tap_{daemon_socket, {.destination = peer.gid, .is_verbatim = 1}}, peer_{peer} {}

  wire::Route route() const override {
    const abi::OpenTap::Reply& tap = tap_.description();
    return {.source_mac = {tap.source_mac},
            .destination_mac = {tap.destination_mac},
            .vlan = tap.vlan_id != 0 ? std::optional{wire::VlanTag::from_bits(tap.vlan_id)} : std::nullopt,
            .source = tap_.source(),
            .destination = peer_};
  }
  std::uint32_t mtu() const override { return tap_.mtu(); }
  bool reaches_peer() override { return true; }
  Time now() const override { return live::TapClient::Clock::now().time_since_epoch(); }
  void send(Bytes frame) override { tap_.send_frame(frame); }

 private:
  void collect() override { pass_time({}); }
  void pass_time(Time deadline) override {
    if (const std::optional<Bytes> frame = tap_.receive_frame(live::TapClient::Clock::time_point{deadline}))
      keep(*frame);
  }

  live::TapClient tap_;
  wire::IpAddress peer_;
};

}  // namespace rocemu::conformance
