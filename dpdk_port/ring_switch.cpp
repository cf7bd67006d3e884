#include "dpdk_port/ring_switch.hpp"

#include <fmt/format.h>
#include <rte_eth_ring.h>
#include <rte_mbuf.h>
#include <rte_ring.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <string>

#include "dpdk_port/ethernet_port.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::dpdk {
namespace {

constexpr EthernetPort::Settings kPortSettings{
    .pool_size = 511, .buffer_size = wire::kMaxFrameSize, .descriptors = 256};

using RingPtr = std::unique_ptr<rte_ring, decltype(&rte_ring_free)>;

RingPtr make_ring(const std::string& name, std::size_t capacity) {
  RingPtr ring{rte_ring_create(name.c_str(), static_cast<unsigned>(capacity), SOCKET_ID_ANY,
                               RING_F_SC_DEQ | RING_F_EXACT_SZ),
               rte_ring_free};
  if (!ring) throw_last_error("cannot make a ring");
  return ring;
}

std::uint16_t make_ring_device(std::size_t index, rte_ring* inbound, rte_ring* outbound) {
  const int id =
      rte_eth_from_rings(fmt::format("switch{}", index).c_str(), &inbound, 1, &outbound, 1, rte_socket_id());
  if (id < 0) throw_last_error("cannot make a ring port");
  return static_cast<std::uint16_t>(id);
}

Bytes frame_in(const void* entry) {
  const auto* mbuf = static_cast<const rte_mbuf*>(entry);
  return {static_cast<const std::byte*>(mbuf->buf_addr) + mbuf->data_off, mbuf->data_len};
}

std::size_t buffers_on(std::size_t ports) { return ports * kPortSettings.pool_size; }

}  // namespace

/// A DPDK ring device, with a device's port at one end of its rings and the switch at the other.
class RingSwitch::RingPort final : public netdev::FramePort {
 public:
  RingPort(RingSwitch& owner, std::size_t index)
      : owner_{owner},
        index_{index},
        inbound_{make_ring(fmt::format("inbound{}", index), buffers_on(owner.most_ports_))},
        outbound_{make_ring(fmt::format("outbound{}", index), EthernetPort::kBurstSize)},
        port_{make_ring_device(index, inbound_.get(), outbound_.get()), kPortSettings} {}

  std::span<const Bytes> receive() override { return port_.receive(); }
  std::span<MutableBytes> transmit_buffers() override { return port_.transmit_buffers(); }
  void transmit(std::span<const MutableBytes> frames) override {
    port_.transmit(frames);
    owner_.forward_from(index_);
  }
  std::size_t buffers_in_use() const override { return port_.buffers_in_use(); }

  void deliver(std::span<void* const> frames) {
    if (rte_ring_enqueue_bulk(inbound_.get(), frames.data(), static_cast<unsigned>(frames.size()), nullptr) ==
        0)
      throw std::logic_error{"the switch has more frames than buffers"};
  }
  rte_ring* outbound() const { return outbound_.get(); }
  void release_received() { port_.release_received(); }

 private:
  RingSwitch& owner_;
  std::size_t index_;
  RingPtr inbound_;
  RingPtr outbound_;
  EthernetPort port_;
};

std::size_t RingSwitch::memory_needed(std::size_t most_ports) {
  const std::size_t ring_bytes = 2 * buffers_on(most_ports) * sizeof(void*);
  return most_ports * (EthernetPort::memory_needed(kPortSettings) + ring_bytes);
}

RingSwitch::RingSwitch(const Eal& /*eal*/, fabric::Switch& forwarding, std::size_t most_ports)
    : switch_{forwarding}, most_ports_{most_ports} {}

// Each port may hold buffers from the pool of any other.
RingSwitch::~RingSwitch() {
  for (const auto& port : ports_) port->release_received();
}

netdev::FramePort& RingSwitch::renew_port(std::size_t index) {
  if (index == ports_.size()) ports_.push_back(std::make_unique<RingPort>(*this, index));
  RingPort& port = *ports_.at(index);
  for (bool has_frames = true; has_frames;) has_frames = !port.receive().empty();
  return port;
}

[[gnu::flatten]] void RingSwitch::forward_from(std::size_t ingress) {
  std::array<void*, EthernetPort::kBurstSize> mbufs;
  std::array<Bytes, EthernetPort::kBurstSize> frames;
  const unsigned count =
      rte_ring_dequeue_burst(ports_[ingress]->outbound(), mbufs.data(), mbufs.size(), nullptr);
  std::ranges::transform(std::span{mbufs}.first(count), frames.begin(), frame_in);
  switch_.forward(ingress, std::span{frames}.first(count), [&](const fabric::Switch::Delivery& delivery) {
    const std::span<void*> run = std::span{mbufs}.subspan(delivery.first, delivery.count);
    if (delivery.port == fabric::Switch::Delivery::kNowhere) {
      for (void* mbuf : run) rte_pktmbuf_free(static_cast<rte_mbuf*>(mbuf));
      return;
    }
    // The receiver frees its reference, perhaps on another thread, so a further delivery needs one more.
    if (!delivery.is_last) {
      for (void* mbuf : run) rte_mbuf_refcnt_update(static_cast<rte_mbuf*>(mbuf), 1);
    }
    ports_[delivery.port]->deliver(run);
  });
}

}  // namespace rocemu::dpdk
