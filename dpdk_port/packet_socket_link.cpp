#include "dpdk_port/packet_socket_link.hpp"

#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <pcap/pcap.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <atomic>
#include <numeric>
#include <stdexcept>
#include <system_error>

#include "dpdk_port/locked_memory.hpp"
#include "dpdk_port/shared_interface.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::dpdk {
namespace {

constexpr std::size_t kSlotSize = EthernetLink::kSettings.buffer_size;
/// Where a frame to be sent starts in its slot.
constexpr std::size_t kDataOffset = sizeof(tpacket2_hdr);
static_assert(kDataOffset % TPACKET_ALIGNMENT == 0);
constexpr std::size_t kMostSlots = 2048;
/// A burst must leave room in the ring.
constexpr std::size_t kFewestSlots = 2 * std::size_t{EthernetPort::kBurstSize};
constexpr Time kPushInterval = std::chrono::microseconds{200};

/// The driver assumes that slots fill their blocks exactly, and a block is whole pages.
constexpr std::size_t block_size_for(std::size_t page_size) { return std::lcm(kSlotSize, page_size); }
static_assert(kFewestSlots * kSlotSize % block_size_for(64 << 10U) == 0,
              "a ring must be whole blocks, with any size of page");

/// The driver locks its two rings in memory, and without CAP_IPC_LOCK there is a limit to that.
std::size_t slots_that_can_be_locked() {
  raise_memlock_limit();
  for (std::size_t slots = kMostSlots; slots >= kFewestSlots; slots -= kFewestSlots) {
    if (can_lock(2 * slots * kSlotSize)) return slots;
  }
  throw std::runtime_error{
      "--iface needs some memory that it may lock: raise the limit with `ulimit -l 8192`"};
}

/// Attaches a filter, so that the kernel copies only the incoming frames that fit the expression. `last_type`
/// is PACKET_OTHERHOST to include those for other hosts, or else PACKET_MULTICAST.
void accept_only(const os::UniqueFd& socket, const char* expression, std::uint32_t last_type) {
  constexpr auto kPacketType = static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE);
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kPacketType),
                                  BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, last_type, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, 0)};
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> ethernet{pcap_open_dead(DLT_EN10MB, kSlotSize),
                                                                pcap_close};
  bpf_program program{};
  if (!ethernet || pcap_compile(ethernet.get(), &program, expression, 1, PCAP_NETMASK_UNKNOWN) != 0)
    throw std::runtime_error{"cannot compile the packet filter"};
  for (const bpf_insn& step : std::span{program.bf_insns, program.bf_len})
    filter.push_back({step.code, step.jt, step.jf, step.k});
  pcap_freecode(&program);
  const sock_fprog whole{static_cast<unsigned short>(filter.size()), filter.data()};
  os::checked(setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &whole, sizeof whole),
              "cannot attach the packet filter");
}

std::uint32_t status_of(tpacket2_hdr& slot) {
  return std::atomic_ref{slot.tp_status}.load(std::memory_order_acquire);
}

/// Opens the interface's address filter until the socket is closed, or the same is asked with
/// PACKET_DROP_MEMBERSHIP.
void change_address_filter(const os::UniqueFd& socket, const std::string& interface, unsigned short kind,
                           int change = PACKET_ADD_MEMBERSHIP) {
  const packet_mreq request{.mr_ifindex = static_cast<int>(if_nametoindex(interface.c_str())),
                            .mr_type = kind};
  os::checked(setsockopt(socket.get(), SOL_PACKET, change, &request, sizeof request),
              "cannot change the interface's filter");
}

}  // namespace

std::unique_ptr<PacketSocketLink> PacketSocketLink::open(const Eal& eal, const netdev::LinkState& state,
                                                         Settings settings) {
  const std::size_t slots = slots_that_can_be_locked();
  const SocketFinder finder{AF_PACKET};
  // Frames go through the qdisc, so that tcpdump sees our frames and tc applies to them.
  const std::string specification = fmt::format(
      "net_af_packet{},iface={},blocksz={},framesz={},framecnt={},qdisc_bypass=0", finder.count_before(),
      state.interface, block_size_for(static_cast<std::size_t>(getpagesize())), kSlotSize, slots);
  const std::uint16_t port_id = add_packet_device(eal, specification);
  os::UniqueFd socket = finder.copy_new_socket();
  const char* wanted =
      settings.is_own_host ? "udp dst port 4791 or arp or icmp or icmp6" : "udp dst port 4791";
  accept_only(socket, wanted, PACKET_MULTICAST);
  if (settings.is_own_host) change_address_filter(socket, state.interface, PACKET_MR_ALLMULTI);
  // A NIC drops the VLANs that the kernel has not asked for, unless it is promiscuous.
  if (settings.is_tagged) change_address_filter(socket, state.interface, PACKET_MR_PROMISC);
  std::unique_ptr<PacketSocketLink> link;
  without_changing_interfaces(
      [&] { link = std::make_unique<PacketSocketLink>(port_id, std::move(socket), wanted, slots, state); });
  return link;
}

void PacketSocketLink::Unmap::operator()(std::byte* rings) const { munmap(rings, size); }

PacketSocketLink::PacketSocketLink(std::uint16_t port_id, os::UniqueFd socket, const char* usual_filter,
                                   std::size_t slots, const netdev::LinkState& state)
    : EthernetLink{port_id, kSettings},
      socket_{std::move(socket)},
      usual_filter_{usual_filter},
      slots_{slots},
      state_{state} {
  const std::size_t size = 2 * slots * kSlotSize;
  void* rings = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, socket_.get(), 0);
  if (rings == MAP_FAILED) os::throw_errno("cannot map the rings of the af_packet driver");
  rings_ = {static_cast<std::byte*>(rings), Unmap{size}};
  // Frames that arrived before the filter was attached are discarded.
  for (std::size_t seen = 0, last = 1; seen < slots && last > 0; seen += last)
    last = EthernetLink::receive().size();
}

tpacket2_hdr& PacketSocketLink::slot(std::uint64_t frame_number) const {
  // The transmit ring lies after the receive ring.
  return *reinterpret_cast<tpacket2_hdr*>(rings_.get() + ((slots_ + (frame_number % slots_)) * kSlotSize));
}

std::optional<std::uint64_t> PacketSocketLink::oldest_waiting() const {
  const std::uint64_t end = port().frames_taken();
  std::uint64_t oldest = end;
  while (oldest > all_pushed_ && end - oldest < slots_ &&
         status_of(slot(oldest - 1)) == TP_STATUS_SEND_REQUEST) {
    --oldest;
  }
  if (oldest != end) return oldest;
  all_pushed_ = end;
  return std::nullopt;
}

std::span<MutableBytes> PacketSocketLink::transmit_buffers() {
  push_waiting();
  // The driver would block on a full ring.
  const bool is_full = (status_of(slot(port().frames_taken() + EthernetPort::kBurstSize)) &
                        (TP_STATUS_SEND_REQUEST | TP_STATUS_SENDING)) != 0;
  return state_.is_up && (is_full || oldest_waiting()) ? std::span<MutableBytes>{}
                                                       : EthernetLink::transmit_buffers();
}

void PacketSocketLink::push_waiting() {
  // While the interface is down the kernel takes nothing. The frames leave when it is back, as from a NIC's
  // ring.
  while (state_.is_up && oldest_waiting()) {
    if (send(socket_.get(), nullptr, 0, MSG_DONTWAIT) >= 0 || errno != ENOBUFS) return;
    // The interface has dropped the frame, and the kernel would offer it again for ever. It skips one that is
    // too long.
    const std::optional<std::uint64_t> dropped = oldest_waiting();
    if (!dropped) return;
    tpacket2_hdr& refused = slot(*dropped);
    const Bytes data = Bytes{reinterpret_cast<const std::byte*>(&refused), kSlotSize}.subspan(kDataOffset);
    if (refused.tp_len <= data.size()) note_unsent(data.first(refused.tp_len));
    refused.tp_len = 2 * kSlotSize;
  }
}

void PacketSocketLink::tick(Time now) {
  now_ = now;
  EthernetLink::tick(now);
  push_waiting();
}

Time PacketSocketLink::next_deadline() const {
  return state_.is_up && oldest_waiting() ? now_ + kPushInterval : EthernetLink::next_deadline();
}

void PacketSocketLink::set_promiscuous(bool is_on) try {
  if (!is_on) accept_only(socket_, usual_filter_, PACKET_MULTICAST);
  change_address_filter(socket_, state_.interface, PACKET_MR_PROMISC,
                        is_on ? PACKET_ADD_MEMBERSHIP : PACKET_DROP_MEMBERSHIP);
  if (is_on) accept_only(socket_, "", PACKET_OTHERHOST);
} catch (const std::system_error& error) {
  if (is_on) throw;
  os::log(os::LogLevel::kInfo,
          fmt::format("{} may still be promiscuous: {}", state_.interface, error.what()));
}

netdev::LinkLosses PacketSocketLink::take_losses() {
  tpacket_stats since_last{};
  socklen_t size = sizeof since_last;
  getsockopt(socket_.get(), SOL_PACKET, PACKET_STATISTICS, &since_last, &size);
  netdev::LinkLosses losses = EthernetLink::take_losses();
  losses.missed = since_last.tp_drops;
  return losses;
}

}  // namespace rocemu::dpdk
