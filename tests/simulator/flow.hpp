// One direction of a connection: random WQEs, and a model of what it must do.
#pragma once

#include "tests/simulator/seeded_random.hpp"
#include "tests/support/host.hpp"

namespace rocemu::test {

/// One end of a connection, with an MR that no other connection uses.
struct Endpoint {
  static constexpr std::uint32_t kQueueDepth = 64;
  static constexpr std::uint32_t kMemorySize = 512 << 10;

  Endpoint(Host& owner, std::size_t station_index, abi::QpType type, Range area);

  /// Memory that nothing else uses.
  Range allocate(std::uint32_t length);
  /// The same, as up to four SGEs with gaps between them. Some may be empty.
  std::vector<abi::Sge> allocate_scattered(std::uint32_t length, SeededRandom& rng);
  std::vector<std::byte> gather(std::span<const abi::Sge> sges, std::size_t length) const;
  /// One more key to some of the memory, which can be invalidated.
  std::uint32_t add_key(Range range);
  std::uint32_t add_mw();
  bool is_valid(std::uint32_t key, std::uint64_t address) const;
  void destroy_keys();

  bool is_xrc() const { return qp.type == abi::QpType::kXrcSend; }
  bool has_failed() const {
    return host.state_of(qp) == abi::QpState::kError || host.state_of(receiver) == abi::QpState::kError;
  }

  Host& host;
  std::size_t station;
  Range memory;
  abi::RegisterMr::Reply mr;
  Cq cq;
  Qp qp;
  /// The same QP, except on XRC.
  Qp receiver;
  std::uint64_t next_free;
  std::vector<abi::Destroy> more_keys;
};

/// Every check throws if the promise that it names is broken.
class Flow {
 public:
  /// The memory that one flow may take at each end.
  static constexpr std::uint32_t kMemoryBudget = 180 << 10;

  virtual ~Flow() = default;

  /// May post some sends and receives. `healed` says that the link has stopped doing harm.
  virtual void act(bool healed) = 0;
  virtual void on_send_completion(const abi::Cqe& completion) = 0;
  virtual void on_receive_completion(const abi::Cqe& completion) = 0;
  /// All the WQEs have been posted, and have done what they must on a connection that has not failed.
  virtual bool is_finished() const = 0;
  /// Call this after both QPs have been flushed. It applies the flow's effects to the memory as it should be.
  virtual void settle(std::span<std::byte> sender_memory, std::span<std::byte> receiver_memory) = 0;
};

struct FlowSetup {
  Endpoint& from;
  Endpoint& to;
  std::uint32_t mtu;
  bool ipv6;
  SeededRandom& rng;

  /// Mostly near the edges of a packet, and at times longer than the send window.
  std::uint32_t draw_length(std::uint32_t most) const;
};

inline constexpr std::uint32_t kSimulatedQkey = 7;

std::unique_ptr<Flow> make_reliable_flow(const FlowSetup& setup);
std::unique_ptr<Flow> make_unreliable_flow(const FlowSetup& setup);

}  // namespace rocemu::test
