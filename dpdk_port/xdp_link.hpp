// A kernel interface, shared through DPDK's af_xdp driver.
#pragma once

#include <memory>

#include "dpdk_port/eal.hpp"
#include "dpdk_port/ethernet_link.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::dpdk {

class XdpLink final : public EthernetLink {
 public:
  /// A frame, with DPDK's and XDP's headroom, must fit one page.
  static constexpr std::uint32_t kLargestMtu = 2048;
  /// The driver keeps 2,048 buffers for receiving, and as many again can be on their way out.
  static constexpr EthernetPort::Settings kXdpSettings{
      .pool_size = 8191, .buffer_size = 2560, .descriptors = 2048};

  /// `state` is kept up to date by its owner. Throws with the cause and the remedy.
  static std::unique_ptr<XdpLink> open(const Eal& eal, const netdev::LinkState& state);
  XdpLink(std::uint16_t port_id, const netdev::LinkState& state)
      : EthernetLink{port_id, kXdpSettings}, state_{state} {}

  netdev::RxNotification rx_notification() const override {
    return {.kind = netdev::RxNotification::Kind::kOnArrival, .descriptor = socket_.get()};
  }
  netdev::LinkState state() override { return state_; }
  void set_promiscuous(bool is_on) override;

 private:
  const netdev::LinkState& state_;
  os::UniqueFd socket_;
};

/// The only way in from other files, so that a build can leave the class out.
std::unique_ptr<netdev::Link> open_xdp_link(const Eal& eal, const netdev::LinkState& state);

}  // namespace rocemu::dpdk
