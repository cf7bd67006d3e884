// Two connected QPs with a flow each way, and the judge of whether they had a right to fail.
#pragma once

#include "tests/simulator/flow.hpp"

namespace rocemu::test {

class Connection {
 public:
  struct Place {
    Host& host;
    std::size_t station;
    Range memory;
  };

  Connection(abi::QpType type, const Place& first, const Place& second, SeededRandom& rng);

  void act(bool healed);
  void poll();
  /// Unmaps a little of one end's memory, or deregisters all of it.
  void break_memory();
  /// For hosts with two ports.
  void arm_alternate_path();
  void ask_to_migrate();

  bool has_failed() const { return ends_[0].has_failed() || ends_[1].has_failed(); }
  bool is_finished() const { return has_failed() || (flows_[0]->is_finished() && flows_[1]->is_finished()); }
  /// Flushes both QPs, and applies the flows' effects to each station's memory as it should be.
  void settle(std::span<std::vector<std::byte>> expected_memory);

 private:
  void connect(std::uint32_t mtu);
  void pause_or_resume(const Endpoint& end, bool healed);

  void judge_error(std::size_t side, abi::WcStatus status) const;

  SeededRandom& rng_;
  std::array<Endpoint, 2> ends_;
  /// Indexed by the end that sends.
  std::array<std::unique_ptr<Flow>, 2> flows_;
  bool ipv6_ = rng_.percent(30);
  bool pauses_ = rng_.percent(20);
  bool has_broken_memory_ = false;
};

}  // namespace rocemu::test
