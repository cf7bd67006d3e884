#include "dpdk_port/ethernet_port.hpp"

#include <fmt/format.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <algorithm>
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

/// A burst nearly always comes from one pool, and has nothing chained or shared.
void free_buffers(std::span<rte_mbuf*> mbufs) {
  rte_mempool* pool = mbufs.front()->pool;
  const auto is_plain = [&](const rte_mbuf* mbuf) {
    return mbuf->pool == pool && mbuf->next == nullptr && RTE_MBUF_DIRECT(mbuf) &&
           rte_mbuf_refcnt_read(mbuf) == 1;
  };
  const auto count = static_cast<unsigned>(mbufs.size());
  if (std::ranges::all_of(mbufs, is_plain))
    rte_mempool_put_bulk(pool, reinterpret_cast<void**>(mbufs.data()), count);
  else
    rte_pktmbuf_free_bulk(mbufs.data(), count);
}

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
  rte_pktmbuf_free_bulk(outgoing_.data() + taken_, kBurstSize - taken_);
  close();
}

void EthernetPort::release_received() {
  tsan_release(std::span{received_}.first(received_count_));
  if (received_count_ > 0) free_buffers(std::span{received_}.first(std::exchange(received_count_, 0)));
}

std::span<const Bytes> EthernetPort::receive() {
  release_received();
  send_filled();  // Every turn comes here, also one with nothing new to send.
  const std::unique_lock held = hold_interrupts();
  received_count_ = rte_eth_rx_burst(id_, kQueue, received_.data(), kBurstSize);
  tsan_acquire(std::span{received_}.first(received_count_));
  for (std::size_t i = 0; i < received_count_; ++i) {
    // e1000 uses only 4096 bytes of a buffer, and chains another unasked. A frame that is too long to be
    // joined is no RoCE frame, and is passed on cut short.
    rte_pktmbuf_linearize(received_[i]);
    received_views_[i] = {data_of(received_[i]), received_[i]->data_len};
  }
  return std::span{received_views_}.first(received_count_);
}

// Most turns send a few frames at most, so only the buffers that were used are touched.
std::span<MutableBytes> EthernetPort::transmit_buffers() {
  if (filled_ > 0) return {};
  const std::size_t size = std::min<std::size_t>(buffer_size_, wire::kMaxFrameSize);
  if (taken_ > 0 &&
      rte_mempool_get_bulk(pool_.get(), reinterpret_cast<void**>(outgoing_.data()), taken_) == 0) {
    tsan_acquire(std::span{outgoing_}.first(taken_));
    // A buffer in a pool is one unshared segment. Without flags, a driver reads no other field but the
    // lengths.
    for (rte_mbuf* mbuf : std::span{outgoing_}.first(std::exchange(taken_, 0))) {
      mbuf->data_off = RTE_PKTMBUF_HEADROOM - kUsualHeaderSize;
      mbuf->ol_flags = 0;
      mbuf->tx_offload = 0;
    }
  }
  for (std::size_t index = taken_; index < used_; ++index)
    outgoing_views_[index] = {data_of(outgoing_[index]), size};
  used_ = taken_;
  return std::span{outgoing_views_}.subspan(taken_);
}

std::size_t EthernetPort::buffers_in_use() const {
  return std::size_t{rte_mempool_in_use_count(pool_.get())} + filled_ - (kBurstSize - taken_);
}

void EthernetPort::transmit(std::span<const MutableBytes> frames) {
  const std::span<rte_mbuf*> mbufs = std::span{outgoing_}.subspan(taken_, frames.size());
  std::uint16_t filled = 0;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    const auto size = static_cast<std::uint16_t>(frames[index].size());
    if (size == 0) continue;
    mbufs[index]->pkt_len = mbufs[index]->data_len = size;
    if (filled != index) std::swap(mbufs[filled], mbufs[index]);
    ++filled;
  }
  filled_ = filled;
  used_ = taken_ + frames.size();
  send_filled();
}

void EthernetPort::discard_unsent(netdev::LinkLosses& losses) {
  for (rte_mbuf* mbuf : std::span{outgoing_}.subspan(taken_, std::exchange(filled_, 0)))
    losses.add_unsent({data_of(mbuf), mbuf->data_len});
}

void EthernetPort::send_filled() {
  if (filled_ == 0) return;
  const std::span<rte_mbuf*> filled = std::span{outgoing_}.subspan(taken_, filled_);
  tsan_release(filled);
  const std::unique_lock held = hold_interrupts();
  const std::uint16_t sent = rte_eth_tx_burst(id_, kQueue, filled.data(), filled_);
  taken_ += sent;
  filled_ -= sent;
  frames_taken_ += sent;
}

}  // namespace rocemu::dpdk
