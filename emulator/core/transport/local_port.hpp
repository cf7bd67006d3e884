// A port's place on the network, and the routes that lead from it.
#pragma once

#include <functional>
#include <vector>

#include "emulator/abi/work.hpp"
#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/drop_log.hpp"
#include "emulator/core/transport/trace_sink.hpp"
#include "emulator/core/transport/tuning.hpp"
#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::transport {

/// What Linux takes from the routing table when a program leaves the hop limit at zero.
inline constexpr std::uint8_t kDefaultHopLimit = 64;

struct LocalPort {
  wire::MacAddress mac{};
  std::optional<wire::VlanTag> vlan{};
  /// A slot that is not in use is zero.
  std::vector<wire::IpAddress> gids{};
  /// The largest payload of one packet.
  std::uint32_t mtu = wire::kMaxMtu;
  /// The largest IP packet that its link takes, if it is on a wire.
  std::uint32_t link_mtu = 0;
  bool is_up = true;
  /// The kernel interface that it shares, if any.
  std::string interface{};
  /// The MAC address of the next hop towards an IP address, if there is one.
  std::function<std::optional<wire::MacAddress>(const wire::IpAddress&)> find_neighbour{};
  /// For a port that has to ask for its neighbours. It starts that, and tells how far it has come.
  std::function<wire::Reachability(const wire::IpAddress& destination, const wire::IpAddress& source)>
      probe{};
  /// For a port that is one of a host's several interfaces: whether the host's routes lead through it.
  std::function<bool(const wire::IpAddress&)> is_preferred_for{};
  /// Gives another interface of the host that answers ARP for this port's addresses, if there is one.
  std::function<std::optional<std::string>()> find_arp_rival{};
  std::vector<std::uint16_t> pkeys{wire::kDefaultPkey, wire::kDefaultPkey & ~wire::kFullMemberBit};
  Tuning tuning{};
  // The device gives it these two.
  std::string device_name{};
  std::uint8_t number = abi::kFirstPort;
  Counters counters{};
  DropLog drops{};
  /// What `tracer` wants to hear of.
  abi::Flags<abi::TraceKind> traced{};
  TraceSink* tracer = nullptr;

  /// `describe` gives a `TraceText`, and is called only if somebody is listening.
  template <typename Describe>
  void trace(abi::TraceKind kind, wire::Qpn qpn, Describe describe) const {
    if (traced.has(kind)) [[unlikely]]
      tracer->write(*this, kind, qpn, describe());
  }
  /// `verb` says what happens to it.
  void trace_packet(std::string_view verb, wire::Qpn qpn, const wire::Packet& packet) const;
  /// For a packet that has been counted as dropped.
  Drop& note_drop(Counter reason, const wire::Packet& packet, Time now);
  Drop& drop(Counter reason, const wire::Packet& packet, Time now) {
    counters.add(reason);
    return note_drop(reason, packet, now);
  }

  /// For frames that cannot be read, or that were never seen.
  void drop_unread(Counter reason, std::uint64_t frames, Time now) {
    counters.add(reason, frames);
    drops.note_unread(reason, frames, now);
  }

  bool is_on_wire() const { return probe != nullptr; }
  bool has_address(const wire::IpAddress& address) const {
    return index_of(address) < gids.size() && address != wire::IpAddress{};
  }
  /// The first GID that is this address.
  std::uint8_t index_of(const wire::IpAddress& address) const;
  /// The GID to send from: of the same IP version and scope, and then the nearest.
  std::optional<wire::IpAddress> address_like(const wire::IpAddress& address) const;
  std::optional<wire::MacAddress> next_hop(const wire::IpAddress& destination) const {
    return destination.is_multicast() ? destination.group_mac() : find_neighbour(destination);
  }

  /// The source may select the route, as with `ip rule from`. It is zero if none has been chosen yet.
  wire::Reachability reach(const wire::IpAddress& destination, const wire::IpAddress& source = {}) const;
  /// For a new path. Beyond what `route_to` refuses, it gives EINPROGRESS while the neighbour is being asked
  /// for.
  void check_path(const abi::AddressVector& vector) const;

  /// To the sender of a packet that has come by this route.
  wire::Route way_back(const wire::Route& route) const;
  /// Throws a refusal that names the field at fault. The QP numbers only choose the UDP source port.
  wire::Route route_to(const abi::AddressVector& vector, wire::Qpn local, wire::Qpn remote) const;
};

/// Throws a refusal. This comes before any other check, since a program that means LIDs fills in nothing
/// else.
void require_grh(const abi::AddressVector& vector);

/// A device's ports, from the first.
using LocalPorts = std::span<LocalPort* const>;

/// Throws a refusal that names the field.
LocalPort& find_port(LocalPorts ports, std::uint32_t number, std::string_view field);

}  // namespace rocemu::transport
