// The flow specs that the device supports. The client library copies them, and the daemon parses them.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace rocemu::abi {

struct FlowSpecTraits {
  std::size_t size = 0;
  /// A rule may have one spec of each kind.
  std::string_view kind;
};

/// `type` is no `ibv_flow_spec_type`, since that cannot hold every value that a program may have stored.
constexpr std::optional<FlowSpecTraits> traits_of_flow_spec(std::uint32_t type) {
  switch (type) {
    case IBV_FLOW_SPEC_ETH: return {{sizeof(ibv_flow_spec_eth), "Ethernet"}};
    case IBV_FLOW_SPEC_IPV4: return {{sizeof(ibv_flow_spec_ipv4), "IP"}};
    case IBV_FLOW_SPEC_IPV4_EXT: return {{sizeof(ibv_flow_spec_ipv4_ext), "IP"}};
    case IBV_FLOW_SPEC_IPV6: return {{sizeof(ibv_flow_spec_ipv6), "IP"}};
    case IBV_FLOW_SPEC_TCP:
    case IBV_FLOW_SPEC_UDP: return {{sizeof(ibv_flow_spec_tcp_udp), "TCP or UDP"}};
    case IBV_FLOW_SPEC_ACTION_TAG: return {{sizeof(ibv_flow_spec_action_tag), "tag"}};
    case IBV_FLOW_SPEC_ACTION_DROP: return {{sizeof(ibv_flow_spec_action_drop), "drop"}};
    case IBV_FLOW_SPEC_ACTION_COUNT: return {{sizeof(ibv_flow_spec_counter_action), "count"}};
    default: return std::nullopt;
  }
}

}  // namespace rocemu::abi
