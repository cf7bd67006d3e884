// The fields of a frame that a flow rule can match. A rule's value and its mask have the same form.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "wire/frame_layout.hpp"

namespace rocemu::steering {

/// Each field is in network order, and is zero if the frame lacks its header.
struct SteeringKey {
  template <std::size_t Size>
  using Field = std::array<std::byte, Size>;
  /// The whole key, for masking and comparing.
  using Words = std::array<std::uint64_t, 8>;

  static SteeringKey of(const wire::FrameLayout& layout);
  Words words() const { return std::bit_cast<Words>(*this); }

  Field<6> destination_mac{};
  Field<6> source_mac{};
  Field<2> ether_type{};
  Field<2> vlan_tag{};
  /// An IPv4 address takes the last four bytes.
  Field<16> source_ip{};
  Field<16> destination_ip{};
  Field<4> flow_label{};
  Field<1> protocol{};
  Field<1> traffic_class{};
  Field<1> hop_limit{};
  /// IPv4's three bits: reserved, don't fragment, and more fragments.
  Field<1> ip_flags{};
  Field<2> source_port{};
  Field<2> destination_port{};
  // Each of these three is 1 if the frame has that header.
  Field<1> has_vlan{};
  Field<1> has_ip{};
  Field<1> has_ports{};
  Field<1> unused{};
};

/// A frame matches if its key, under the mask, is the value.
struct FlowMatch {
  SteeringKey value;
  SteeringKey mask;
};

/// The fields that the match looks at, with a space before each.
std::string describe(const FlowMatch& match);

}  // namespace rocemu::steering
