#include "dpdk_port/ring_switch.hpp"

#include <fmt/format.h>
#include <rte_eth_ring.h>
#include <rte_mbuf.h>
#include <rte_ring.h>

#include <atomic>
#include <stdexcept>

#include "dpdk_port/ethernet_port.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::dpdk {
namespace {

constexpr EthernetPort::Settings kPortSettings{
    .pool_size = 511, .buffer_size = wire::kMaxFrameSize, .descriptors = 256};

using Ring = std::unique_ptr<rte_ring, decltype(&rte_ring_free)>;

Ring make_ring(const std::string& name, std::size_t capacity) {
  Ring ring{rte_ring_create(name.c_str(), static_cast<unsigned>(capacity), SOCKET_ID_ANY,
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

std::size_t buffers_on(const fabric::SwitchPlan& plan) {
  return plan.stations().size() * kPortSettings.pool_size;
}

}  // namespace

/// One device's cable: its DPDK port at one end, and the switch at the other.
class RingSwitch::Link final : public netdev::Port {
 public:
  Link(RingSwitch& owner, std::size_t index)
      : owner_{owner},
        inbound_{make_ring(fmt::format("inbound{}", index), buffers_on(owner.plan_))},
        outbound_{make_ring(fmt::format("outbound{}", index), EthernetPort::kBurstSize)},
        port_{make_ring_device(index, inbound_.get(), outbound_.get()), kPortSettings} {}

  std::span<const Bytes> receive() override { return port_.receive(); }
  std::span<MutableBytes> transmit_buffers() override { return port_.transmit_buffers(); }
  void transmit(std::span<const MutableBytes> frames) override {
    port_.transmit(frames);
    owner_.forward_from(*this);
  }
  std::size_t buffers_in_use() const override { return port_.buffers_in_use(); }
  std::optional<std::uint64_t> frames_forwarded() const override { return forwarded_; }

  void deliver(std::span<void* const> frames) {
    // First, so that the count never falls short of a frame's place in the ring.
    forwarded_ += frames.size();
    if (rte_ring_enqueue_bulk(inbound_.get(), frames.data(), static_cast<unsigned>(frames.size()), nullptr) ==
        0)
      throw std::logic_error{"the switch has more frames than buffers"};
  }
  rte_ring* outbound() const { return outbound_.get(); }
  void release_received() { port_.release_received(); }

 private:
  RingSwitch& owner_;
  Ring inbound_;
  Ring outbound_;
  EthernetPort port_;
  std::atomic<std::uint64_t> forwarded_ = 0;
};

std::size_t RingSwitch::memory_needed(const fabric::SwitchPlan& plan) {
  const std::size_t ring_bytes = 2 * buffers_on(plan) * sizeof(void*);
  return plan.stations().size() * (EthernetPort::memory_needed(kPortSettings) + ring_bytes);
}

RingSwitch::RingSwitch(const Eal& /*eal*/, const fabric::SwitchPlan& plan) : plan_{plan} {
  for (std::size_t index = 0; index < plan.stations().size(); ++index)
    links_.push_back(std::make_unique<Link>(*this, index));
}

// Each port may hold buffers from the pool of any other.
RingSwitch::~RingSwitch() {
  for (const auto& link : links_) link->release_received();
}

netdev::Port& RingSwitch::port(std::size_t index) { return *links_.at(index); }

void RingSwitch::forward_from(Link& link) {
  std::array<void*, EthernetPort::kBurstSize> burst;
  const unsigned count = rte_ring_dequeue_burst(link.outbound(), burst.data(), burst.size(), nullptr);
  for (std::span<void*> rest = std::span{burst}.first(count); !rest.empty();) {
    const Bytes first = frame_in(rest.front());
    const auto goes_elsewhere = [&](const void* entry) {
      return std::memcmp(frame_in(entry).data(), first.data(), wire::MacAddress::kSize) != 0;
    };
    const std::span<void*> run{rest.begin(), std::ranges::find_if(rest, goes_elsewhere)};
    rest = rest.subspan(run.size());
    if (fabric::SwitchPlan::is_flooded(first)) {
      for (void* entry : run)
        rte_mbuf_refcnt_set(static_cast<rte_mbuf*>(entry), static_cast<std::uint16_t>(links_.size()));
      for (const auto& target : links_) target->deliver(run);
    } else {
      // A frame for nobody goes back to its sender, which drops it and counts it.
      const std::optional<std::size_t> egress = plan_.egress_port(first);
      (egress ? *links_[*egress] : link).deliver(run);
    }
  }
}

}  // namespace rocemu::dpdk
