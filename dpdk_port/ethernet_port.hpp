// A DPDK Ethernet device, with one queue each way and its own pool of buffers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "dpdk_port/interrupt_thread_lock.hpp"
#include "emulator/daemon/netdev/link.hpp"

struct rte_mbuf;
struct rte_mempool;

namespace rocemu::dpdk {

class EthernetPort final : public netdev::FramePort {
 public:
  static constexpr std::uint16_t kBurstSize = 64;

  struct Settings {
    unsigned pool_size = 0;
    std::uint16_t buffer_size = 0;
    std::uint16_t descriptors = 0;
    /// Zero leaves the device's MTU as it is.
    std::uint32_t mtu = 0;
    /// The VLAN to add to the NIC's filter. Zero leaves the filter off.
    std::uint16_t vlan_id = 0;
    bool has_interrupts = false;
    /// The driver changes its queues on DPDK's interrupt thread.
    bool needs_interrupt_lock = false;
  };

  /// How much of the EAL's memory one port takes.
  static std::size_t memory_needed(const Settings& settings);

  /// Configures and starts the device, and closes it when destroyed.
  EthernetPort(std::uint16_t port_id, const Settings& settings);
  EthernetPort(const EthernetPort&) = delete;
  EthernetPort& operator=(const EthernetPort&) = delete;
  ~EthernetPort() override;

  std::span<const Bytes> receive() override;
  std::span<MutableBytes> transmit_buffers() override;
  /// Skips a buffer that is shrunk to nothing.
  void transmit(std::span<const MutableBytes> frames) override;
  std::size_t buffers_in_use() const override;

  std::uint16_t id() const { return id_; }
  /// How many frames the device has taken for sending since it started.
  std::uint64_t frames_taken() const { return frames_taken_; }
  bool has_unsent() const { return filled_ > 0; }
  void discard_unsent(netdev::LinkLosses& losses);

  /// Gives back the frames of the last `receive`, which may be from another port's pool.
  void release_received();

 private:
  struct FreePool {
    void operator()(rte_mempool* pool) const;
  };

  void start(const Settings& settings);
  void set_mtu(std::uint32_t mtu) const;
  void close();
  void send_filled();
  std::unique_lock<std::mutex> hold_interrupts() {
    return interrupt_lock_ ? interrupt_lock_->hold() : std::unique_lock<std::mutex>{};
  }

  std::uint16_t id_;
  std::uint16_t buffer_size_;
  std::unique_ptr<rte_mempool, FreePool> pool_;
  std::optional<InterruptThreadLock> interrupt_lock_;
  std::array<rte_mbuf*, kBurstSize> received_{};
  std::array<Bytes, kBurstSize> received_views_{};
  std::uint16_t received_count_ = 0;

  /// First come the places of the buffers that the device has taken, then the buffers with frames that it has
  /// not taken yet, and then the free ones.
  std::array<rte_mbuf*, kBurstSize> outgoing_{};
  std::array<MutableBytes, kBurstSize> outgoing_views_{};
  std::uint16_t taken_ = kBurstSize;
  std::uint16_t filled_ = 0;
  /// The views before this index are out of date.
  std::size_t used_ = kBurstSize;
  std::uint64_t frames_taken_ = 0;
};

}  // namespace rocemu::dpdk
