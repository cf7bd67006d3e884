// Text for every wire type, and the fmt formatter that serves any type with a `describe` function.
#pragma once
// The include checker cannot see that fmt calls these functions.
// IWYU pragma: always_keep

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>

#include "wire/packet.hpp"

namespace rocemu::wire {

std::string_view describe(Service service);
std::string_view describe(Operation operation);
std::string_view describe(Family family);
std::string_view describe(Position position);
std::string_view describe(Extension extension);
std::string_view describe(SyndromeKind kind);
std::string_view describe(NakCode code);
std::string_view describe(ParseError error);

std::string describe(Psn psn);
std::string describe(Qpn qpn);
std::string describe(Opcode opcode);
std::string describe(Syndrome syndrome);
std::string describe(const Bth& bth);
std::string describe(const XrcEth& xrceth);
std::string describe(const Deth& deth);
std::string describe(const Feth& feth);
std::string describe(const Reth& reth);
std::string describe(const AtomicEth& atomic);
std::string describe(const AtomicMasks& masks);
std::string describe(const Aeth& aeth);
std::string describe(const AtomicAckEth& atomic_ack);
std::string describe(const Immediate& immediate);
std::string describe(const Ieth& ieth);
/// Only the headers that the opcode carries.
std::string describe(const TransportHeaders& headers);
/// The same without the BTH, and with a space before each.
std::string describe_extensions(const TransportHeaders& headers);
std::string describe(const VlanTag& vlan);
std::string describe(const Route& route);
std::string describe(const Packet& packet);

}  // namespace rocemu::wire

namespace rocemu {

/// Found by argument-dependent lookup, so any layer can make its own types printable without fmt.
template <typename T>
concept Describable = requires(const T& value) {
  { describe(value) } -> std::convertible_to<std::string_view>;
};

}  // namespace rocemu

template <rocemu::Describable T>
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(std::string_view{describe(value)}, context);
  }
};
