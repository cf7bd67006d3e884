#include "emulator/core/steering/flow_rule.hpp"

#include <infiniband/verbs.h>

#include <bit>
#include <cstring>
#include <optional>
#include <set>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/flow_specs.hpp"
#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::steering {
namespace {

using abi::ErrnoError;
using Key = SteeringKey;

/// A CQE of Mellanox hardware has this much room for a tag.
constexpr std::uint32_t kLargestTag = 0xFF'FFFF;

/// Adds one spec after another to a rule.
class SpecParser {
 public:
  explicit SpecParser(FlowRule& rule) : rule_{rule} {}

  bool has_count_action() const { return kinds_.contains("count"); }

  /// Takes the spec at the start of `specs`, and returns its size.
  std::size_t take(Bytes specs) {
    ++number_;
    decltype(ibv_flow_spec::hdr) header{};
    if (specs.size() < sizeof header) refuse(EINVAL, "lies beyond the longest list of specs");
    std::memcpy(&header, specs.data(), sizeof header);
    const auto type = std::bit_cast<std::uint32_t>(header.type);
    const std::optional traits = abi::traits_of_flow_spec(type);
    if (!traits) refuse_type(type);
    if (header.size != traits->size)
      refuse(EINVAL, fmt::format("has the size {}, and one of its type has {}", header.size, traits->size));
    if (specs.size() < traits->size) refuse(EINVAL, "lies beyond the longest list of specs");
    if (!kinds_.insert(traits->kind).second)
      refuse(EINVAL, fmt::format("is the rule's second {} spec", traits->kind));
    ibv_flow_spec spec{};
    std::memcpy(&spec, specs.data(), traits->size);
    add(spec);
    return traits->size;
  }

 private:
  void add(const ibv_flow_spec& spec) {
    switch (spec.hdr.type) {
      case IBV_FLOW_SPEC_ETH: return add(spec.eth);
      case IBV_FLOW_SPEC_IPV4: return add_ip(spec.ipv4, wire::kEtherTypeIpv4);
      case IBV_FLOW_SPEC_IPV4_EXT: return add(spec.ipv4_ext);
      case IBV_FLOW_SPEC_IPV6: return add(spec.ipv6);
      case IBV_FLOW_SPEC_TCP: return add(spec.tcp_udp, wire::kIpProtocolTcp);
      case IBV_FLOW_SPEC_UDP: return add(spec.tcp_udp, wire::kIpProtocolUdp);
      case IBV_FLOW_SPEC_ACTION_TAG:
        rule_.tag = spec.flow_tag.tag_id;
        if (rule_.tag > kLargestTag) refuse(EINVAL, "has a tag_id of more than 24 bits");
        return;
      case IBV_FLOW_SPEC_ACTION_DROP: rule_.drops = true; return;
      default: return;  // A count action, whose counters come with the request.
    }
  }

  [[noreturn]] void refuse_type(std::uint32_t type) const {
    const std::set<std::uint32_t> others{IBV_FLOW_SPEC_ESP, IBV_FLOW_SPEC_VXLAN_TUNNEL, IBV_FLOW_SPEC_GRE,
                                         IBV_FLOW_SPEC_MPLS, IBV_FLOW_SPEC_ACTION_HANDLE};
    if (others.contains(type) || type >> 8U == IBV_FLOW_SPEC_INNER >> 8U)
      refuse(EOPNOTSUPP,
             fmt::format("has the type {:#x}: tunnels, inner headers and ESP are not supported", type));
    refuse(EINVAL, fmt::format("has the unknown type {:#x}", type));
  }

  [[noreturn]] void refuse(int error, std::string_view complaint) const {
    throw ErrnoError{error, fmt::format("spec {} {}", number_, complaint)};
  }

  /// The value and the mask are in network order. They go into the end of the field.
  template <typename Field, typename Value>
  void match(Field Key::* field, const Value& value, const Value& mask) {
    const Bytes new_value = std::as_bytes(std::span{&value, 1});
    const Bytes new_mask = std::as_bytes(std::span{&mask, 1});
    const MutableBytes old_value = MutableBytes{rule_.match.value.*field}.last(sizeof(Value));
    const MutableBytes old_mask = MutableBytes{rule_.match.mask.*field}.last(sizeof(Value));
    for (std::size_t index = 0; index < sizeof(Value); ++index) {
      if (((old_value[index] ^ new_value[index]) & old_mask[index] & new_mask[index]) != std::byte{})
        refuse(EINVAL, "contradicts an earlier spec about the EtherType or the IP protocol");
      old_value[index] |= new_value[index] & new_mask[index];
      old_mask[index] |= new_mask[index];
    }
  }

  void require(Key::Field<1> Key::* field, std::uint8_t value = 1) {
    match(field, value, std::uint8_t{0xFF});
  }

  void add(const ibv_flow_spec_eth& spec) {
    match(&Key::destination_mac, spec.val.dst_mac, spec.mask.dst_mac);
    match(&Key::source_mac, spec.val.src_mac, spec.mask.src_mac);
    match(&Key::ether_type, spec.val.ether_type, spec.mask.ether_type);
    match(&Key::vlan_tag, spec.val.vlan_tag, spec.mask.vlan_tag);
    if (spec.mask.vlan_tag != 0) require(&Key::has_vlan);
  }

  template <typename Spec>
  void add_ip(const Spec& spec, std::uint16_t ether_type) {
    require(&Key::has_ip);
    match(&Key::ether_type, boost::endian::native_to_big(ether_type), std::uint16_t{UINT16_MAX});
    match(&Key::source_ip, spec.val.src_ip, spec.mask.src_ip);
    match(&Key::destination_ip, spec.val.dst_ip, spec.mask.dst_ip);
  }

  void add(const ibv_flow_spec_ipv4_ext& spec) {
    add_ip(spec, wire::kEtherTypeIpv4);
    match(&Key::protocol, spec.val.proto, spec.mask.proto);
    match(&Key::traffic_class, spec.val.tos, spec.mask.tos);
    match(&Key::hop_limit, spec.val.ttl, spec.mask.ttl);
    match(&Key::ip_flags, spec.val.flags, spec.mask.flags);
  }

  void add(const ibv_flow_spec_ipv6& spec) {
    if (boost::endian::big_to_native(spec.val.flow_label | spec.mask.flow_label) > wire::kFlowLabelMask)
      refuse(EINVAL, "has a flow_label of more than 20 bits, or one that is not in network order");
    add_ip(spec, wire::kEtherTypeIpv6);
    match(&Key::flow_label, spec.val.flow_label, spec.mask.flow_label);
    match(&Key::protocol, spec.val.next_hdr, spec.mask.next_hdr);
    match(&Key::traffic_class, spec.val.traffic_class, spec.mask.traffic_class);
    match(&Key::hop_limit, spec.val.hop_limit, spec.mask.hop_limit);
  }

  void add(const ibv_flow_spec_tcp_udp& spec, std::uint8_t protocol) {
    require(&Key::has_ports);
    require(&Key::protocol, protocol);
    match(&Key::source_port, spec.val.src_port, spec.mask.src_port);
    match(&Key::destination_port, spec.val.dst_port, spec.mask.dst_port);
  }

  FlowRule& rule_;
  std::set<std::string_view> kinds_;
  /// The place of the spec at hand in the list, from 1.
  unsigned number_ = 0;
};

void check_attributes(const abi::CreateFlow& request) {
  using enum abi::FlowFlag;
  if (request.type > abi::FlowType::kSniffer)
    throw ErrnoError{EINVAL, "type must be NORMAL, ALL_DEFAULT, MC_DEFAULT or SNIFFER"};
  if (!request.flags.without({kDontTrap, kEgress}).empty())
    throw ErrnoError{EINVAL, "flags has an unknown bit"};
  if (request.flags.has(kEgress))
    throw ErrnoError{EOPNOTSUPP, "flags has IBV_FLOW_ATTR_FLAGS_EGRESS, which is not supported"};
  if (request.flags.has(kDontTrap) && request.type != abi::FlowType::kNormal)
    throw ErrnoError{EINVAL, "only a normal rule can have IBV_FLOW_ATTR_FLAGS_DONT_TRAP"};
}

}  // namespace

FlowRule FlowRule::parse(const abi::CreateFlow& request) {
  check_attributes(request);
  FlowRule rule{
      .type = request.type,
      .priority = request.priority,
      .traps = request.type != abi::FlowType::kSniffer && !request.flags.has(abi::FlowFlag::kDontTrap)};
  SpecParser parser{rule};
  Bytes specs{request.specs};
  for (unsigned left = request.spec_count; left > 0; --left) specs = specs.subspan(parser.take(specs));
  if (parser.has_count_action() != (request.counters != abi::Handle::kNone))
    throw ErrnoError{EINVAL, "a count action needs counters"};
  if (rule.drops && !rule.traps)
    throw ErrnoError{EINVAL,
                     "a rule that drops can be no sniffer, and cannot have IBV_FLOW_ATTR_FLAGS_DONT_TRAP"};
  if (rule.type != abi::FlowType::kNormal) rule.match = {};
  return rule;
}

std::string describe(const FlowRule& rule) {
  return fmt::format("{} priority={}{}{}{}{}{}", rule.type, rule.priority, rule.match,
                     rule.traps || rule.type != abi::FlowType::kNormal ? "" : " DONT_TRAP",
                     rule.tag ? fmt::format(" tag={}", *rule.tag) : "", rule.drops ? " DROP" : "",
                     rule.counters != nullptr ? " COUNT" : "");
}

}  // namespace rocemu::steering
