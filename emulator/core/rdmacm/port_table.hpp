// The ports that rdma_cm ids are bound to. The rules for conflicts, and their errnos, are those of Linux.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "emulator/core/device/device_view.hpp"
#include "wire/ip_service.hpp"

namespace rocemu::rdmacm {

class Id;

inline constexpr wire::IpAddress kWildcardV4 = wire::IpAddress::from_halves(0, 0xFFFF'0000'0000);

/// 127.0.0.1 or ::1. The rest of 127/8 is not special, since the built-in switch lives there.
bool is_loopback(const wire::IpAddress& address);
/// Whether the address is a wildcard or loopback, which no device has.
bool is_any(const wire::IpAddress& address);
wire::IpAddress wildcard_like(const wire::IpAddress& address);

struct Binding {
  wire::IpService service{};
  wire::IpAddress address{};
  /// The devices on which the port is taken. Hosts with no device in common each have their own ports.
  device::DeviceView devices{};
  bool reuses_address = false;
  /// If this is false, a wildcard also stands for the addresses of the other IP version.
  bool own_family_only = false;
  /// The id is bound and has done nothing else, so a REQ for its port waits briefly for it to listen.
  bool may_listen_soon = false;
  /// Null unless the id listens.
  Id* listener = nullptr;
};

class PortTable {
 public:
  explicit PortTable(std::uint32_t random);

  /// Port zero is replaced by a free port. The binding must not move until it is removed. Throws on a
  /// conflict.
  void add(Binding& binding);
  /// Records an id that a connect request has brought. Such an id conflicts with no other.
  void add_admitted(const Binding& binding) { admitted_.emplace(binding.service, &binding); }
  void remove(const Binding& binding);
  /// Ends the reuse of the address, since a listener shares its port with nobody. Throws on a conflict.
  void make_exclusive(Binding& binding) const;

  /// The binding of a listener for this destination, or of an id that may become one. Null if there is none.
  const Binding* find_server(wire::IpService service, const device::DeviceView& device,
                             const wire::IpAddress& destination) const;
  /// Whether this port, or the TCP port with its number, still has an id that a connect request brought. Its
  /// server may then listen again.
  bool has_admitted(wire::IpService service) const;

 private:
  void check_conflicts(const Binding& binding) const;
  std::uint16_t unused_port(std::uint16_t port_space);

  std::multimap<wire::IpService, Binding*> bindings_;
  std::set<std::pair<wire::IpService, const Binding*>> admitted_;
  std::uint32_t next_ephemeral_;
};

}  // namespace rocemu::rdmacm
