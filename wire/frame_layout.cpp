#include "wire/frame_layout.hpp"

#include "wire/format.hpp"

namespace rocemu::wire {
namespace {

constexpr std::uint16_t kEtherTypeServiceVlan = 0x88A8;

struct IpExtent {
  std::size_t header_size = 0;
  std::uint8_t protocol = 0;
  bool is_fragment = false;
};

std::uint8_t byte_at(Bytes bytes, std::size_t offset) { return std::to_integer<std::uint8_t>(bytes[offset]); }

std::optional<IpExtent> measure_ipv4(Bytes packet) {
  constexpr unsigned kMoreFragmentsAndOffset = 0x3FFF;
  if (packet.size() < kIpv4HeaderSize || byte_at(packet, 0) >> 4U != 4) return std::nullopt;
  const std::size_t size = std::size_t{4} * (byte_at(packet, 0) & 0xFU);
  if (size < kIpv4HeaderSize || size > packet.size()) return std::nullopt;
  return IpExtent{
      .header_size = size,
      .protocol = byte_at(packet, 9),
      .is_fragment = (Reader{packet.subspan(6)}.read<unsigned, 2>() & kMoreFragmentsAndOffset) != 0};
}

// Only headers of options are skipped. A fragment header hides the ports, and a routing header changes the
// address that the checksum covers, so either counts as the packet's protocol.
std::optional<IpExtent> measure_ipv6(Bytes packet) {
  constexpr std::uint8_t kHopByHopOptions = 0;
  constexpr std::uint8_t kDestinationOptions = 60;
  constexpr std::size_t kOptionsUnit = 8;
  if (packet.size() < kIpv6HeaderSize || byte_at(packet, 0) >> 4U != 6) return std::nullopt;
  IpExtent extent{.header_size = kIpv6HeaderSize, .protocol = byte_at(packet, 6)};
  while (extent.protocol == kHopByHopOptions || extent.protocol == kDestinationOptions) {
    const Bytes rest = packet.subspan(extent.header_size);
    const std::size_t size = kOptionsUnit * (1 + (rest.size() >= kOptionsUnit ? byte_at(rest, 1) : 0U));
    if (size > rest.size()) break;
    extent = {.header_size = extent.header_size + size, .protocol = byte_at(rest, 0)};
  }
  return extent;
}

}  // namespace

std::optional<FrameLayout> FrameLayout::parse(Bytes frame) {
  if (frame.size() < kEthernetHeaderSize) return std::nullopt;
  Reader in{frame.subspan(2 * MacAddress::kSize)};
  FrameLayout layout{.frame = frame, .ether_type = in.read<std::uint16_t>()};
  const auto is_tag = [](std::uint16_t type) {
    return type == kEtherTypeVlan || type == kEtherTypeServiceVlan;
  };
  for (bool is_first = true; is_tag(layout.ether_type) && in.rest().size() >= kVlanTagSize;
       is_first = false) {
    const auto tag = in.read<std::uint16_t>();
    if (is_first && layout.ether_type == kEtherTypeVlan) layout.vlan_tag = tag;
    layout.ether_type = in.read<std::uint16_t>();
  }
  layout.network_offset = layout.transport_offset = frame.size() - in.rest().size();

  std::optional<IpExtent> ip;
  if (layout.ether_type == kEtherTypeIpv4) ip = measure_ipv4(in.rest());
  if (layout.ether_type == kEtherTypeIpv6) ip = measure_ipv6(in.rest());
  if (!ip) return layout;
  layout.is_ip = true;
  layout.protocol = ip->protocol;
  layout.transport_offset += ip->header_size;
  const std::size_t left = frame.size() - layout.transport_offset;
  layout.has_ports = !ip->is_fragment && ((ip->protocol == kIpProtocolTcp && left >= kTcpHeaderSize) ||
                                          (ip->protocol == kIpProtocolUdp && left >= kUdpHeaderSize));
  return layout;
}

std::string_view FrameLayout::name() const {
  if (has_ports) return is_tcp() ? "TCP" : "UDP";
  return is_ip ? "IP" : "ETH";
}

std::string describe(const FrameLayout& layout) {
  std::string text = fmt::format("{} > {}", layout.source_mac(), layout.destination_mac());
  if (layout.vlan_tag) text += fmt::format(" vlan={}", VlanTag::from_bits(*layout.vlan_tag).id);
  if (layout.is_ip) {
    text += fmt::format(" {} > {}", IpAddress::from_bytes(layout.source()),
                        IpAddress::from_bytes(layout.destination()));
  } else {
    text += fmt::format(" type={:#06x}", layout.ether_type);
  }
  if (layout.has_ports) text += fmt::format(" port {} > {}", layout.source_port(), layout.destination_port());
  return text + fmt::format(" length={}", layout.frame.size());
}

}  // namespace rocemu::wire
