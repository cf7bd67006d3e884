#include "dpdk_port/ethernet_port.hpp"

#include <fmt/format.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <bit>
#include <stdexcept>
#include <utility>

#include "dpdk_port/eal.hpp"
#include "wire/frame_draft.hpp"

#ifdef ROCEMU_TELLS_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace rocemu::dpdk {
namespace {

/// The cache hands back the buffers that were used last, which are still in the CPU's cache.
constexpr unsigned kPoolCacheSize = 64;
constexpr std::uint16_t kQueue = 0;
/// The header size of a middle packet. Frames start this far before a cache line, since the kernel copies an
/// aligned payload a fifth faster.
constexpr std::uint16_t kUsualHeaderSize = wire::kUsualBthOffset + wire::Bth::kSize;
static_assert(kUsualHeaderSize <= RTE_PKTMBUF_HEADROOM);

// The thread sanitizer cannot see into DPDK's rings and pools, so it is told when a buffer changes hands.
#ifdef ROCEMU_TELLS_TSAN
void tsan_release(std::span<rte_mbuf* const> mbufs) { std::ranges::for_each(mbufs, __tsan_release); }
void tsan_acquire(std::span<rte_mbuf* const> mbufs) { std::ranges::for_each(mbufs, __tsan_acquire); }
#else
void tsan_release(std::span<rte_mbuf* const> /*mbufs*/) {}
void tsan_acquire(std::span<rte_mbuf* const> /*mbufs*/) {}
#endif

std::byte* data_of(rte_mbuf* mbuf) { return static_cast<std::byte*>(mbuf->buf_addr) + mbuf->data_off; }

void check(int result, std::string_view what) {
  if (result >= 0) return;
  rte_errno = -result;
  throw_last_error(what);
}

}  // namespace

std::size_t EthernetPort::memory_needed(const Settings& settings) {
  // Without hugepages, each buffer takes whole pages.
  return std::size_t{settings.pool_size} *
         std::bit_ceil(sizeof(rte_mbuf) + RTE_PKTMBUF_HEADROOM + settings.buffer_size);
}

void EthernetPort::FreePool::operator()(rte_mempool* pool) const { rte_mempool_free(pool); }

EthernetPort::EthernetPort(std::uint16_t port_id, const Settings& settings)
    : id_{port_id},
      buffer_size_{settings.buffer_size},
      pool_{rte_pktmbuf_pool_create(fmt::format("port{}", port_id).c_str(), settings.pool_size,
                                    kPoolCacheSize, 0, RTE_PKTMBUF_HEADROOM + settings.buffer_size,
                                    SOCKET_ID_ANY)} {
  if (!pool_) throw_last_error("cannot make a pool of packet buffers");
  if (settings.needs_interrupt_lock) interrupt_lock_.emplace();
  try {
    start(settings);
  } catch (const std::runtime_error&) {
    close();  // A driver may already have left its mark on an interface.
    throw;
  }
}

void EthernetPort::start(const Settings& settings) {
  rte_eth_conf configuration{};
  configuration.rxmode.mtu = settings.mtu;
  configuration.rxmode.offloads = settings.vlan_id != 0 ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
  configuration.intr_conf.rxq = settings.has_interrupts ? 1 : 0;
  const auto socket = static_cast<unsigned>(SOCKET_ID_ANY);
  check(rte_eth_dev_configure(id_, 1, 1, &configuration), "cannot configure a port");
  std::uint16_t rx_descriptors = settings.descriptors;
  std::uint16_t tx_descriptors = settings.descriptors;
  check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_descriptors, &tx_descriptors),
        "cannot size a port's queues");
  check(rte_eth_rx_queue_setup(id_, kQueue, rx_descriptors, socket, nullptr, pool_.get()),
        "cannot set up a receive queue");
  check(rte_eth_tx_queue_setup(id_, kQueue, tx_descriptors, socket, nullptr),
        "cannot set up a transmit queue");
  if (settings.mtu != 0) set_mtu(settings.mtu);
  check(rte_eth_dev_start(id_), "cannot start a port");
  if (settings.vlan_id != 0)
    check(rte_eth_dev_vlan_filter(id_, settings.vlan_id, 1), "cannot add --vlan to the NIC's filter");
}

// Some drivers take the MTU from the configuration. Others, such as ena, gve and mlx4, act only on this call.
void EthernetPort::set_mtu(std::uint32_t mtu) const {
  const int result = rte_eth_dev_set_mtu(id_, static_cast<std::uint16_t>(mtu));
  // A VF may have no right to set it, and carries Ethernet's usual frames all the same.
  if (result != -ENOTSUP && mtu > RTE_ETHER_MTU)
    check(result, fmt::format("the NIC refuses IP packets of {} bytes, so use --mtu 1024", mtu));
}

void EthernetPort::close() {
  const std::unique_lock held = hold_interrupts();
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(id_);
}

EthernetPort::~EthernetPort() {
  release_received();
  rte_pktmbuf_free_bulk(outgoing_.mbufs.data(), outgoing_.size);
  close();
}

void EthernetPort::release_received() {
  tsan_release(std::span{received_.mbufs}.first(received_.size));
  if (received_.size > 0) rte_pktmbuf_free_bulk(received_.mbufs.data(), std::exchange(received_.size, 0));
}

std::span<const Bytes> EthernetPort::receive() {
  release_received();
  send_filled();  // Every turn comes here, also one with nothing new to send.
  const std::unique_lock held = hold_interrupts();
  received_.size = rte_eth_rx_burst(id_, kQueue, received_.mbufs.data(), kBurstSize);
  tsan_acquire(std::span{received_.mbufs}.first(received_.size));
  for (std::size_t i = 0; i < received_.size; ++i) {
    // e1000 uses only 4096 bytes of a buffer, and chains another unasked. A frame that is too long to be
    // joined is no RoCE frame, and is passed on cut short.
    rte_pktmbuf_linearize(received_.mbufs[i]);
    received_.views[i] = {data_of(received_.mbufs[i]), received_.mbufs[i]->data_len};
  }
  return std::span{received_.views}.first(received_.size);
}

std::span<MutableBytes> EthernetPort::transmit_buffers() {
  if (filled_ > 0) return {};
  const std::span<rte_mbuf*> missing = std::span{outgoing_.mbufs}.subspan(outgoing_.size);
  if (!missing.empty() &&
      rte_pktmbuf_alloc_bulk(pool_.get(), missing.data(), static_cast<unsigned>(missing.size())) == 0) {
    tsan_acquire(missing);
    for (rte_mbuf* mbuf : missing) mbuf->data_off -= kUsualHeaderSize;
    outgoing_.size = kBurstSize;
  }
  for (std::size_t i = 0; i < outgoing_.size; ++i)
    outgoing_.views[i] = {data_of(outgoing_.mbufs[i]),
                          std::min<std::size_t>(buffer_size_, wire::kMaxFrameSize)};
  return std::span{outgoing_.views}.first(outgoing_.size);
}

std::size_t EthernetPort::buffers_in_use() const {
  return std::size_t{rte_mempool_in_use_count(pool_.get())} + filled_ - outgoing_.size;
}

void EthernetPort::transmit(std::span<const MutableBytes> frames) {
  for (std::size_t index = 0; index < frames.size(); ++index) {
    const MutableBytes frame = frames[index];
    if (frame.empty()) continue;
    std::swap(outgoing_.mbufs.at(filled_), outgoing_.mbufs.at(index));
    rte_mbuf* mbuf = outgoing_.mbufs.at(filled_++);
    mbuf->data_len = static_cast<std::uint16_t>(frame.size());
    mbuf->pkt_len = mbuf->data_len;
  }
  send_filled();
}

void EthernetPort::discard_unsent(netdev::LinkLosses& losses) {
  for (rte_mbuf* mbuf : std::span{outgoing_.mbufs}.first(std::exchange(filled_, 0)))
    losses.add_unsent({data_of(mbuf), mbuf->data_len});
}

void EthernetPort::send_filled() {
  if (filled_ == 0) return;
  tsan_release(std::span{outgoing_.mbufs}.first(filled_));
  const std::unique_lock held = hold_interrupts();
  const std::uint16_t sent = rte_eth_tx_burst(id_, kQueue, outgoing_.mbufs.data(), filled_);
  std::shift_left(outgoing_.mbufs.begin(), outgoing_.mbufs.begin() + outgoing_.size, sent);
  outgoing_.size -= sent;
  filled_ -= sent;
  frames_taken_ += sent;
}

}  // namespace rocemu::dpdk
