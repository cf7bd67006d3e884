// A kernel interface, shared through DPDK's af_packet driver.
#pragma once

#include <memory>

#include "dpdk_port/eal.hpp"
#include "dpdk_port/ethernet_link.hpp"
#include "emulator/os/unique_fd.hpp"

struct tpacket2_hdr;

namespace rocemu::dpdk {

/// The driver hides its socket, cannot wake the engine, and leaves frames in its ring that the kernel has not
/// taken. This class finds the socket, offers it for waking, and pushes those frames again.
class PacketSocketLink final : public EthernetLink {
 public:
  struct Settings {
    /// The daemon has addresses of its own, and so needs ARP and ICMP too.
    bool is_own_host = false;
    /// The daemon uses a VLAN that the kernel does not know of.
    bool is_tagged = false;
  };

  /// `state` is kept up to date by its owner.
  static std::unique_ptr<PacketSocketLink> open(const Eal& eal, const netdev::LinkState& state,
                                                Settings settings);
  PacketSocketLink(std::uint16_t port_id, os::UniqueFd socket, const char* usual_filter, std::size_t slots,
                   const netdev::LinkState& state);

  std::span<MutableBytes> transmit_buffers() override;
  netdev::RxNotification rx_notification() const override {
    return {.kind = netdev::RxNotification::Kind::kOnArrival, .descriptor = socket_.get()};
  }
  void tick(Time now) override;
  Time next_deadline() const override;
  netdev::LinkState state() override { return state_; }
  netdev::LinkLosses take_losses() override;
  void set_promiscuous(bool is_on) override;

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* rings) const;
  };

  tpacket2_hdr& slot(std::uint64_t frame_number) const;
  /// The number of the oldest frame that the kernel has not taken, if there is one.
  std::optional<std::uint64_t> oldest_waiting() const;
  void push_waiting();

  os::UniqueFd socket_;
  /// The pcap expression of the frames to receive while the link is not promiscuous.
  const char* usual_filter_;
  /// The number of slots in each ring.
  std::size_t slots_;
  const netdev::LinkState& state_;
  std::unique_ptr<std::byte, Unmap> rings_;
  /// The kernel is known to have taken the frames before this number.
  mutable std::uint64_t all_pushed_ = 0;
  Time now_{};
};

}  // namespace rocemu::dpdk
