// The control messages for what surrounds a raw packet QP: flow rules and their counters, receive WQs, and
// RSS.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/abi/control.hpp"

namespace rocemu::abi {

/// The device runs a WQ as a QP that only receives. So it has a QP number, which is its `wq_num`, and a send
/// ring of no depth, whose header shows its state.
struct CreateWq {
  static constexpr RequestType kType = RequestType::kCreateWq;
  Handle pd{};
  Handle cq{};
  QueueSize size{};
  std::uint32_t strips_vlan = 0;
  using Reply = CreateQp::Reply;
};

enum class WqState : std::uint32_t { kReset, kReady, kError };

enum class WqAttribute : std::uint32_t {
  kState = 1U << 0U,
  kCurrentState = 1U << 1U,
  kVlanStripping = 1U << 2U
};

struct ModifyWq {
  static constexpr RequestType kType = RequestType::kModifyWq;
  Handle wq{};
  Flags<WqAttribute> mask{};
  WqState state{};
  WqState current_state{};
  std::uint32_t strips_vlan = 0;
  using Reply = Done;
};

struct CreateIndirectionTable {
  static constexpr RequestType kType = RequestType::kCreateIndirectionTable;
  std::uint32_t log_size = 0;
  std::array<Handle, kMaxIndirectionEntries> wqs{};
  using Reply = Created;
};

enum class HashField : std::uint32_t {
  kSourceIpv4 = 1U << 0U,
  kDestinationIpv4 = 1U << 1U,
  kSourceIpv6 = 1U << 2U,
  kDestinationIpv6 = 1U << 3U,
  kSourceTcpPort = 1U << 4U,
  kDestinationTcpPort = 1U << 5U,
  kSourceUdpPort = 1U << 6U,
  kDestinationUdpPort = 1U << 7U,
};
inline constexpr auto kAllHashFields = Flags<HashField>::from_bits(0xFF);

using ToeplitzKey = std::array<std::byte, 40>;

/// An RSS QP has no queues. It passes the frames of its flow rules to the WQs of a table.
struct CreateRssQp {
  static constexpr RequestType kType = RequestType::kCreateRssQp;
  Handle pd{};
  Handle table{};
  Flags<HashField> fields{};
  ToeplitzKey key{};
  using Reply = CreateQp::Reply;
};

struct CreateFlowCounters : Done {
  static constexpr RequestType kType = RequestType::kCreateFlowCounters;
  using Reply = Created;
};

struct FlowCounts {
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
};

struct ReadFlowCounters {
  static constexpr RequestType kType = RequestType::kReadFlowCounters;
  Handle counters{};
  using Reply = FlowCounts;
};

enum class FlowType : std::uint32_t { kNormal, kAllDefault, kMulticastDefault, kSniffer };

enum class FlowFlag : std::uint32_t { kDontTrap = 1U << 1U, kEgress = 1U << 2U };

struct CreateFlow {
  static constexpr RequestType kType = RequestType::kCreateFlow;
  Handle qp{};
  /// It stands for the pointer in a count action.
  Handle counters{};
  FlowType type{};
  Flags<FlowFlag> flags{};
  std::uint16_t priority = 0;
  std::uint8_t port = 0;
  std::uint8_t spec_count = 0;
  /// The `ibv_flow_spec`s, one after another, as the program gave them.
  std::array<std::byte, 512> specs{};
  using Reply = Created;
};

}  // namespace rocemu::abi
