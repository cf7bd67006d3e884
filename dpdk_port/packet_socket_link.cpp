#include "dpdk_port/packet_socket_link.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <pcap/pcap.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <atomic>
#include <bit>
#include <future>
#include <set>

namespace rocemu::dpdk {
namespace {

constexpr std::size_t kSlotSize = EthernetLink::kSettings.buffer_size;
/// The driver assumes that slots fill their blocks exactly, and a block is whole pages.
constexpr std::size_t kSlotsInBlock = 4;
constexpr std::size_t kSlots = 2048;
constexpr std::size_t kRingSize = kSlots * kSlotSize;
constexpr Time kPushInterval = std::chrono::microseconds{200};

/// As it starts, the driver sets the interface's MAC address and flags, and fails if it has no right to.
/// On this thread, from now on, both calls succeed and do nothing.
void ignore_changes_to_interfaces() {
  static_assert(std::endian::native == std::endian::little, "the filter reads the low half of an argument");
  std::array<sock_filter, 7> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
                                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SIOCSIFFLAGS, 1, 0),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SIOCSIFHWADDR, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  os::checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program),
              "cannot keep DPDK from changing the interface");
}

/// Not through /proc/self/fd, which a program with file capabilities may not list.
std::set<int> open_packet_sockets() {
  // A new descriptor gets the lowest free number, and the daemon has few as yet.
  constexpr int kLooked = 4096;
  std::set<int> found;
  for (int descriptor = 0; descriptor < kLooked; ++descriptor) {
    int family = 0;
    socklen_t size = sizeof family;
    if (getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family == AF_PACKET)
      found.insert(descriptor);
  }
  return found;
}

/// The kernel's own traffic, and what leaves or is for other hosts, is then never copied.
void accept_only(const os::UniqueFd& socket, const char* expression) {
  constexpr auto kPacketType = static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE);
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kPacketType),
                                  BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, PACKET_MULTICAST, 0, 1),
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

/// For as long as the socket is open.
void receive_all_multicast(const os::UniqueFd& socket, const std::string& interface) {
  const packet_mreq request{.mr_ifindex = static_cast<int>(if_nametoindex(interface.c_str())),
                            .mr_type = PACKET_MR_ALLMULTI};
  os::checked(setsockopt(socket.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof request),
              "cannot receive multicast");
}

}  // namespace

std::unique_ptr<PacketSocketLink> PacketSocketLink::open(const Eal& eal, const net::LinkState& state,
                                                         bool is_own_host) {
  const std::set<int> before = open_packet_sockets();
  // Through the qdisc, so that tcpdump sees our frames and tc applies to them.
  const std::uint16_t port_id = eal.add_virtual_device(
      fmt::format("net_af_packet{},iface={},blocksz={},framesz={},framecnt={},qdisc_bypass=0", before.size(),
                  state.interface, kSlotsInBlock * kSlotSize, kSlotSize, kSlots));
  std::set<int> added = open_packet_sockets();
  std::erase_if(added, [&](int descriptor) { return before.contains(descriptor); });
  if (added.size() != 1) throw std::runtime_error{"cannot find the socket of the af_packet driver"};

  os::UniqueFd socket{os::checked(fcntl(*added.begin(), F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor")};
  accept_only(socket, is_own_host ? "udp dst port 4791 or arp or icmp or icmp6" : "udp dst port 4791");
  if (is_own_host) receive_all_multicast(socket, state.interface);
  const auto start = [&] {
    ignore_changes_to_interfaces();
    return std::make_unique<PacketSocketLink>(port_id, std::move(socket), state);
  };
  return std::async(std::launch::async, start).get();
}

void PacketSocketLink::Unmap::operator()(std::byte* rings) const { munmap(rings, 2 * kRingSize); }

PacketSocketLink::PacketSocketLink(std::uint16_t port_id, os::UniqueFd socket, const net::LinkState& state)
    : EthernetLink{port_id, kSettings}, socket_{std::move(socket)}, state_{state} {
  void* rings = mmap(nullptr, 2 * kRingSize, PROT_READ | PROT_WRITE, MAP_SHARED, socket_.get(), 0);
  if (rings == MAP_FAILED) os::throw_errno("cannot map the rings of the af_packet driver");
  rings_.reset(static_cast<std::byte*>(rings));
  // What came before the filter is not ours.
  for (std::size_t seen = 0, last = 1; seen < kSlots && last > 0; seen += last)
    last = EthernetLink::receive().size();
}

tpacket2_hdr& PacketSocketLink::slot(std::uint64_t frame_number) const {
  // The ring for sending follows that for receiving.
  return *reinterpret_cast<tpacket2_hdr*>(rings_.get() + kRingSize + (frame_number % kSlots * kSlotSize));
}

std::optional<std::uint64_t> PacketSocketLink::oldest_waiting() const {
  const std::uint64_t end = port().frames_taken();
  std::uint64_t oldest = end;
  while (oldest > 0 && end - oldest < kSlots &&
         std::atomic_ref{slot(oldest - 1).tp_status}.load(std::memory_order_acquire) ==
             TP_STATUS_SEND_REQUEST) {
    --oldest;
  }
  return oldest != end ? std::optional{oldest} : std::nullopt;
}

// Holding back also keeps the ring from filling, on which the driver would block.
std::span<MutableBytes> PacketSocketLink::transmit_buffers() {
  push_waiting();
  return state_.is_up && oldest_waiting() ? std::span<MutableBytes>{} : EthernetLink::transmit_buffers();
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
    slot(*dropped).tp_len = 2 * kSlotSize;
    ++refused_;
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

net::LinkLosses PacketSocketLink::take_losses() {
  tpacket_stats since_last{};
  socklen_t size = sizeof since_last;
  getsockopt(socket_.get(), SOL_PACKET, PACKET_STATISTICS, &since_last, &size);
  return {.missed = since_last.tp_drops,
          .unsent = EthernetLink::take_losses().unsent + std::exchange(refused_, 0)};
}

}  // namespace rocemu::dpdk
