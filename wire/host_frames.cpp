#include "wire/host_frames.hpp"

#include "wire/ip_headers.hpp"

namespace rocemu::wire {
namespace {

constexpr std::uint16_t kEtherTypeArp = 0x0806;
constexpr std::size_t kArpSize = 28;
/// Ethernet, IPv4, and the sizes of their addresses.
constexpr std::uint64_t kArpFormat = 0x0001'0800'0604;
constexpr std::uint16_t kArpRequest = 1;
constexpr std::uint16_t kArpReply = 2;

constexpr std::size_t kIcmpHeaderSize = 4;
constexpr std::size_t kNeighbourMessageSize = 20;
constexpr std::size_t kOptionUnit = 8;
constexpr std::uint32_t kSolicitedFlag = 1U << 30U;
constexpr std::uint32_t kOverrideFlag = 1U << 29U;

constexpr std::uint8_t icmp_protocol(bool is_v4) { return is_v4 ? 1 : 58; }
/// A solicitation names its source's MAC address, and an advertisement its target's.
constexpr std::uint8_t mac_option(std::uint8_t type) { return type == Icmp::kNeighbourSolicitation ? 1 : 2; }

std::uint16_t icmp_checksum(const Route& route, Bytes message) {
  if (route.source.is_v4()) return internet_checksum(message);
  std::array<std::byte, kIpv6HeaderSize> pseudo_header{};
  Writer out{pseudo_header};
  out.write(route.source.gid);
  out.write(route.destination.gid);
  out.write<4>(message.size());
  out.write<4>(icmp_protocol(false));
  return internet_checksum(message, static_cast<std::uint16_t>(~internet_checksum(pseudo_header)));
}

std::vector<std::byte> blank_frame(const Route& route, std::size_t payload_size) {
  return std::vector<std::byte>(std::max(ethernet_size(route) + payload_size, kMinEthernetFrameSize));
}

}  // namespace

std::optional<Arp> parse_arp(Bytes frame) {
  Arp arp;
  Reader in{frame};
  std::uint16_t ether_type = 0;
  if (parse_ethernet(in, arp.route, ether_type) || ether_type != kEtherTypeArp) return std::nullopt;
  if (in.rest().size() < kArpSize || in.read<std::uint64_t, 6>() != kArpFormat) return std::nullopt;
  const auto operation = in.read<std::uint16_t>();
  if (operation != kArpRequest && operation != kArpReply) return std::nullopt;
  arp.is_request = operation == kArpRequest;
  arp.route.source_mac = MacAddress::from_bytes(in.take(MacAddress::kSize));
  arp.route.source = IpAddress::from_bytes(in.take(IpAddress::kV4Size));
  in.take(MacAddress::kSize);
  arp.route.destination = IpAddress::from_bytes(in.take(IpAddress::kV4Size));
  return arp;
}

std::vector<std::byte> build_frame(const Arp& arp) {
  const Route& route = arp.route;
  std::vector<std::byte> frame = blank_frame(route, kArpSize);
  Writer out{frame};
  write_ethernet(out, route, kEtherTypeArp);
  out.write<6>(kArpFormat);
  out.write<2>(arp.is_request ? kArpRequest : kArpReply);
  out.write(route.source_mac.bytes);
  out.write(route.source.bytes());
  out.write(arp.is_request ? MacAddress{}.bytes : route.destination_mac.bytes);
  out.write(route.destination.bytes());
  return frame;
}

std::optional<Icmp> parse_icmp(Bytes frame) {
  Icmp icmp;
  Reader in{frame};
  std::uint16_t ether_type = 0;
  Bytes ip_header;
  if (parse_ethernet(in, icmp.route, ether_type) ||
      parse_ip(in, ether_type, icmp_protocol(ether_type == kEtherTypeIpv4), icmp.route, ip_header)) {
    return std::nullopt;
  }
  if (in.rest().size() < kIcmpHeaderSize || icmp_checksum(icmp.route, in.rest()) != 0) return std::nullopt;
  icmp.type = in.read<std::uint8_t>();
  if (in.read<std::uint8_t>() != 0) return std::nullopt;
  in.take(2);
  icmp.body = in.rest();
  return icmp;
}

std::vector<std::byte> build_frame(const Icmp& icmp) {
  const Route& route = icmp.route;
  const std::size_t size = kIcmpHeaderSize + icmp.body.size();
  std::vector<std::byte> frame = blank_frame(route, ip_header_size(route) + size);
  Writer out{frame};
  write_ethernet_and_ip(out, route, icmp_protocol(route.source.is_v4()), size);
  const MutableBytes message = out.take(size);
  message.front() = std::byte{icmp.type};
  copy_bytes(icmp.body, message.subspan(kIcmpHeaderSize));
  Writer{message.subspan(2)}.write<2>(icmp_checksum(route, message));
  return frame;
}

std::optional<NeighbourMessage> parse_neighbour_message(const Icmp& icmp) {
  const bool is_one = icmp.type == Icmp::kNeighbourSolicitation || icmp.type == Icmp::kNeighbourAdvertisement;
  if (!is_one || icmp.route.source.is_v4() || icmp.route.hop_limit != NeighbourMessage::kHopLimit ||
      icmp.body.size() < kNeighbourMessageSize) {
    return std::nullopt;
  }
  Reader in{icmp.body};
  NeighbourMessage message{.is_solicited = (in.read<std::uint32_t>() & kSolicitedFlag) != 0};
  message.target = IpAddress::from_bytes(in.take(IpAddress::kSize));
  if (message.target.is_v4()) return std::nullopt;
  while (in.rest().size() >= kOptionUnit) {
    const auto option = in.read<std::uint8_t>();
    const std::size_t size = in.read<std::uint8_t>() * kOptionUnit;
    if (size == 0 || size - 2 > in.rest().size()) return std::nullopt;
    const Bytes value = in.take(size - 2);
    if (option == mac_option(icmp.type)) message.mac = MacAddress::from_bytes(value);
  }
  return message;
}

std::vector<std::byte> build_frame(Route route, std::uint8_t type, const NeighbourMessage& message) {
  std::array<std::byte, kNeighbourMessageSize + kOptionUnit> body{};
  Writer out{body};
  const std::uint32_t flags = kOverrideFlag | (message.is_solicited ? kSolicitedFlag : 0);
  out.write<4>(type == Icmp::kNeighbourAdvertisement ? flags : 0);
  out.write(message.target.gid);
  out.write<1>(mac_option(type));
  out.write<1>(1);
  out.write(message.mac.value_or(route.source_mac).bytes);
  route.hop_limit = NeighbourMessage::kHopLimit;
  return build_frame(Icmp{.route = route, .type = type, .body = body});
}

IpAddress solicited_node_group(const IpAddress& address) {
  const auto low = Reader{Bytes{address.gid}.last(3)}.read<std::uint64_t, 3>();
  return IpAddress::from_halves(0xFF02'0000'0000'0000, 0x1'FF00'0000 | low);
}

}  // namespace rocemu::wire
