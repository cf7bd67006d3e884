#include "emulator/core/steering/steering_key.hpp"

#include <algorithm>

#include "wire/format.hpp"

namespace rocemu::steering {
namespace {

void add_ip_fields(const wire::FrameLayout& layout, SteeringKey& key) {
  const Bytes header = layout.ip_header();
  key.has_ip = {std::byte{1}};
  key.protocol = {std::byte{layout.protocol}};
  key.traffic_class = {std::byte{layout.traffic_class()}};
  copy_bytes(layout.source(), MutableBytes{key.source_ip}.last(layout.source().size()));
  copy_bytes(layout.destination(), MutableBytes{key.destination_ip}.last(layout.destination().size()));
  if (layout.is_ipv4()) {
    key.ip_flags = {header[6] >> 5U};
    key.hop_limit = {header[8]};
  } else {
    wire::Writer{key.flow_label}.write<4>(wire::Reader{header}.read<std::uint32_t>() & wire::kFlowLabelMask);
    key.hop_limit = {header[7]};
  }
}

bool is_all(Bytes bytes, std::byte wanted) {
  return std::ranges::all_of(bytes, [&](std::byte each) { return each == wanted; });
}

std::uint64_t number_in(Bytes bytes) {
  std::uint64_t number = 0;
  for (const std::byte each : bytes) number = number << 8U | std::to_integer<unsigned>(each);
  return number;
}

std::string as_mac(Bytes bytes) { return describe(wire::MacAddress::from_bytes(bytes)); }
std::string as_ip(Bytes bytes) { return describe(wire::IpAddress::from_bytes(bytes)); }
std::string as_hex(Bytes bytes) { return fmt::format("{:#x}", number_in(bytes)); }
std::string as_decimal(Bytes bytes) { return std::to_string(number_in(bytes)); }

}  // namespace

SteeringKey SteeringKey::of(const wire::FrameLayout& layout) {
  SteeringKey key{.destination_mac = layout.destination_mac().bytes, .source_mac = layout.source_mac().bytes};
  wire::Writer{key.ether_type}.write<2>(layout.ether_type);
  if (layout.vlan_tag) {
    key.has_vlan = {std::byte{1}};
    wire::Writer{key.vlan_tag}.write<2>(*layout.vlan_tag);
  }
  if (layout.is_ip) add_ip_fields(layout, key);
  if (layout.has_ports) {
    key.has_ports = {std::byte{1}};
    wire::Writer{key.source_port}.write<2>(layout.source_port());
    wire::Writer{key.destination_port}.write<2>(layout.destination_port());
  }
  return key;
}

std::string describe(const FlowMatch& match) {
  std::string text;
  const auto add = [&](std::string_view name, auto field, std::string (*as_text)(Bytes),
                       std::size_t skip = 0) {
    const Bytes mask = Bytes{match.mask.*field}.subspan(skip);
    if (is_all(mask, std::byte{})) return;
    text += fmt::format(" {}={}", name, as_text(Bytes{match.value.*field}.subspan(skip)));
    if (!is_all(mask, std::byte{0xFF})) text += '/' + (as_text == as_decimal ? as_hex(mask) : as_text(mask));
  };
  const bool is_ipv4 = number_in(match.value.ether_type) == wire::kEtherTypeIpv4;
  const std::size_t before_address = is_ipv4 ? wire::IpAddress::kSize - wire::IpAddress::kV4Size : 0;
  add("dst_mac", &SteeringKey::destination_mac, as_mac);
  add("src_mac", &SteeringKey::source_mac, as_mac);
  add("vlan_tag", &SteeringKey::vlan_tag, as_decimal);
  add("ether_type", &SteeringKey::ether_type, as_hex);
  add("src_ip", &SteeringKey::source_ip, as_ip, before_address);
  add("dst_ip", &SteeringKey::destination_ip, as_ip, before_address);
  add("proto", &SteeringKey::protocol, as_decimal);
  add("tos", &SteeringKey::traffic_class, as_hex);
  add("ttl", &SteeringKey::hop_limit, as_decimal);
  add("flags", &SteeringKey::ip_flags, as_hex);
  add("flow_label", &SteeringKey::flow_label, as_hex);
  add("src_port", &SteeringKey::source_port, as_decimal);
  add("dst_port", &SteeringKey::destination_port, as_decimal);
  return text;
}

}  // namespace rocemu::steering
