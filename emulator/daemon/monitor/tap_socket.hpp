// Carries raw packets between a client's socket and one peer, through a device's port.
#pragma once

#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

class TapSocket final : private device::Tap {
 public:
  /// Throws `abi::ErrnoError` if no device can reach the destination. Its error is EINPROGRESS while the next
  /// hop is being resolved.
  TapSocket(Adapters& adapters, const abi::OpenTap& request, os::UniqueFd socket, Poller& poller);
  TapSocket(const TapSocket&) = delete;
  TapSocket& operator=(const TapSocket&) = delete;
  ~TapSocket() override { port_.detach(*this); }

  abi::OpenTap::Reply description() const {
    return {.source = route_.source.gid,
            .mtu = port_.mtu,
            .source_mac = route_.source_mac.bytes,
            .destination_mac = route_.destination_mac.bytes,
            .vlan_id = vlan_id(route_.vlan)};
  }

 private:
  bool wants_to_transmit() const override { return is_readable_ && !port_.is_removed(); }
  void transmit(transport::FrameBatch& batch) override;
  bool take(const wire::Packet& packet) override;

  device::Port& port_;
  wire::Route route_;
  bool is_verbatim_;
  os::UniqueFd socket_;
  bool is_readable_ = false;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
