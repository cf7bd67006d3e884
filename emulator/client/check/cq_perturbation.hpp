// Varies when a CQ's completions show, and the order of those from different work queues.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "emulator/abi/perturbation.hpp"
#include "emulator/abi/ring.hpp"

namespace rocemu::client::check {

/// Makes every completion that has been written show at the next poll. After an event or a change of state, a
/// program may rely on finding the completions that came before it.
void show_all_completions();

class CqPerturbation {
 public:
  CqPerturbation();

  /// May rearrange the `available` CQEs from `consumed` on, which belong to the client. Returns how many of
  /// them the program may see now.
  std::uint32_t admit(const abi::CqRing& ring, std::uint32_t consumed, std::uint32_t available);

 private:
  void let_one_overtake(const abi::CqRing& ring, std::uint32_t first, std::uint32_t count);

  abi::Perturbation perturbation_;
  /// The CQEs before this index have been shown.
  std::uint32_t shown_ = 0;
  std::optional<std::chrono::steady_clock::time_point> hidden_until_;
  std::uint64_t demands_met_ = 0;
};

/// The choices for a new queue.
abi::Perturbation next_perturbation();

}  // namespace rocemu::client::check
