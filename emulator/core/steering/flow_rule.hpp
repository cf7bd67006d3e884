// One flow rule (`ibv_flow`): the frames that it matches, and what it does with them.
#pragma once

#include <optional>
#include <string>

#include "emulator/abi/raw_packet.hpp"
#include "emulator/core/steering/rss.hpp"
#include "emulator/core/steering/steering_key.hpp"
#include "emulator/core/transport/queue_pair.hpp"

namespace rocemu::steering {

struct FlowRule {
  /// Reads the request's attributes and specs, which are untrusted. Throws an `ErrnoError` that names the
  /// field at fault. The caller fills in the QP and the counters.
  static FlowRule parse(const abi::CreateFlow& request);

  abi::FlowType type{};
  /// The lower number wins.
  std::uint16_t priority = 0;
  /// False for `IBV_FLOW_ATTR_FLAGS_DONT_TRAP`, with which the frame also goes on to later rules.
  bool traps = true;
  /// Only a normal rule looks at a frame's fields.
  FlowMatch match{};
  std::optional<std::uint32_t> tag{};
  bool drops = false;

  transport::QueuePair* qp = nullptr;
  /// Set if `qp` is an RSS QP.
  const Rss* rss = nullptr;
  abi::FlowCounts* counters = nullptr;
  /// The rule's place in the order of creation, on its port.
  std::uint64_t serial = 0;
  std::uint64_t hits = 0;
};

std::string describe(const FlowRule& rule);

}  // namespace rocemu::steering
