#include "wire/offloads.hpp"

#include "emulator/core/steering/rss.hpp"
#include "tests/support/ethernet_frames.hpp"
#include "tests/support/test.hpp"
#include "wire/congestion.hpp"

namespace rocemu::test {
namespace {

wire::FrameLayout layout_of(const EthernetBytes& frame) { return wire::FrameLayout::parse(frame).value(); }

TEST_CASE("RSS gives the hashes of the published verification suite") {
  using enum abi::HashField;
  const RssVector vector = GENERATE(from_range(kRssVectors));
  const EthernetBytes tcp = sketch_of(vector, true).build();
  const EthernetBytes udp = sketch_of(vector, false).build();
  const auto hash = [&](abi::Flags<abi::HashField> ports, const EthernetBytes& frame) {
    const abi::Flags addresses = layout_of(frame).is_ipv4() ? abi::Flags{kSourceIpv4, kDestinationIpv4}
                                                            : abi::Flags{kSourceIpv6, kDestinationIpv6};
    return steering::Rss{addresses | ports, std::bit_cast<abi::ToeplitzKey>(kRssVectorKey), {}}.hash(
        layout_of(frame));
  };
  CHECK(hash({}, tcp) == vector.hash_of_addresses);
  CHECK(hash({kSourceTcpPort, kDestinationTcpPort}, tcp) == vector.hash_with_ports);
  CHECK(hash({kSourceUdpPort, kDestinationUdpPort}, udp) == vector.hash_with_ports);
  CHECK(hash({kSourceTcpPort, kDestinationTcpPort}, udp) == vector.hash_of_addresses);
}

TEST_CASE("The layout of a frame is found behind stacked VLAN tags and IP options") {
  EthernetBytes frame = FrameSketch{.vlan_tag = 7}.build();
  EthernetBytes outer_tag;
  append_number(outer_tag, 0x88A8'0009, 4);
  frame.at(18) = std::byte{0x46};
  frame.insert(frame.begin() + 38, 4, std::byte{1});
  CHECK(std::tuple{layout_of(frame).vlan_tag, layout_of(frame).transport_offset} == std::tuple{7, 42U});
  frame.insert(frame.begin() + 12, outer_tag.begin(), outer_tag.end());
  CHECK_FALSE(layout_of(frame).vlan_tag);
  CHECK(layout_of(frame).destination_port() == 2000);

  EthernetBytes v6 = FrameSketch{.source = "2001:db8::1", .destination = "2001:db8::2"}.build();
  v6.insert(v6.begin() + 54, 16, std::byte{});
  std::swap(v6.at(20), v6.at(54));
  v6.at(55) = std::byte{1};
  CHECK(layout_of(v6).destination_port() == 2000);
}

TEST_CASE("A frame that is cut short, or is a fragment, shows only the headers that it holds") {
  const EthernetBytes whole = FrameSketch{.is_tcp = true}.build();
  for (std::ptrdiff_t size = 14; size < 60; ++size) {
    const EthernetBytes part{whole.begin(), whole.begin() + size};
    CHECK(std::pair{layout_of(part).is_ip, layout_of(part).has_ports} == std::pair{size >= 34, size >= 54});
  }
  CHECK_FALSE(layout_of(FrameSketch{.fragment = 0x2000}.build()).has_ports);
  CHECK_FALSE(layout_of(FrameSketch{.fragment = 1}.build()).has_ports);
}

TEST_CASE("Checksums cover the bytes that the IP length names, and every bit of those") {
  const bool is_tcp = GENERATE(false, true);
  EthernetBytes frame = FrameSketch{.is_tcp = is_tcp, .payload_size = 3}.build();
  const std::size_t size = frame.size();
  frame.resize(64, std::byte{0xEE});
  wire::fill_in_checksums(frame);
  for (std::size_t index = 14; index < frame.size(); ++index) {
    frame[index] ^= std::byte{0x10};
    CHECK(has_good_ipv4_checksums(layout_of(frame)) == (index >= size));
    frame[index] ^= std::byte{0x10};
  }
}

TEST_CASE("A congestion mark keeps an IPv4 checksum as right or as wrong as it was") {
  EthernetBytes frame = FrameSketch{.traffic_class = 2}.build();
  const bool is_right = GENERATE(false, true);
  if (is_right) wire::fill_in_checksums(frame);
  wire::mark_congested(frame);
  CHECK(layout_of(frame).traffic_class() == 3);
  CHECK(has_good_ipv4_checksums(layout_of(frame)) == is_right);
}

}  // namespace
}  // namespace rocemu::test
