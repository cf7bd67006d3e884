// A DPDK Ethernet device, with one queue each way and its own pool of buffers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "emulator/net/port.hpp"

struct rte_mbuf;
struct rte_mempool;

namespace rocemu::dpdk {

class EthernetPort final : public net::Port {
 public:
  static constexpr std::uint16_t kBurstSize = 32;
  static constexpr unsigned kPoolSize = 511;

  /// What one port takes of the EAL's memory.
  static std::size_t memory_needed();

  /// Configures and starts the device, and closes it when destroyed.
  explicit EthernetPort(std::uint16_t port_id);
  EthernetPort(const EthernetPort&) = delete;
  EthernetPort& operator=(const EthernetPort&) = delete;
  ~EthernetPort() override;

  std::span<const Bytes> receive() override;
  std::span<MutableBytes> transmit_buffers() override;
  void transmit(std::span<const MutableBytes> frames) override;

  /// Gives back the frames of the last `receive`, which may be from another port's pool.
  void release_received();

 private:
  struct FreePool {
    void operator()(rte_mempool* pool) const;
  };

  /// Buffers in order, with the views of them that the port's user gets.
  template <typename View>
  struct Burst {
    std::array<rte_mbuf*, kBurstSize> mbufs{};
    std::array<View, kBurstSize> views{};
    std::uint16_t size = 0;
  };

  void send_filled();

  std::uint16_t id_;
  std::unique_ptr<rte_mempool, FreePool> pool_;
  Burst<Bytes> received_;
  Burst<MutableBytes> outgoing_;
  /// The first outgoing buffers, which hold frames that the device has not taken yet.
  std::uint16_t filled_ = 0;
};

}  // namespace rocemu::dpdk
