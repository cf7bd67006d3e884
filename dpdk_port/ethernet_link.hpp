// What all DPDK devices on a real wire have in common.
#pragma once

#include "dpdk_port/ethernet_port.hpp"
#include "emulator/daemon/netdev/link.hpp"

namespace rocemu::dpdk {

class EthernetLink : public netdev::Link {
 public:
  /// A wire has no back-pressure, so its pool and rings are far larger than the switch's. The buffers fit
  /// af_packet's slots.
  static constexpr EthernetPort::Settings kSettings{
      .pool_size = 4095, .buffer_size = 5120, .descriptors = 1024};

  EthernetLink(std::uint16_t port_id, const EthernetPort::Settings& settings) : port_{port_id, settings} {}

  std::span<const Bytes> receive() override { return port_.receive(); }
  std::span<MutableBytes> transmit_buffers() override { return port_.transmit_buffers(); }
  void transmit(std::span<const MutableBytes> frames) override { port_.transmit(frames); }
  std::size_t buffers_in_use() const override { return port_.buffers_in_use(); }
  void tick(Time now) override;
  Time next_deadline() const override;
  netdev::LinkLosses take_losses() override;

 protected:
  const EthernetPort& port() const { return port_; }
  void note_unsent(Bytes frame) { losses_.add_unsent(frame); }

 private:
  EthernetPort port_;
  Time now_{};
  Time stalled_since_ = kNever;
  std::uint64_t taken_ = 0;
  std::uint64_t missed_ = 0;
  netdev::LinkLosses losses_;
};

}  // namespace rocemu::dpdk
