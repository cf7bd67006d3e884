#include "emulator/client/check/cq_perturbation.hpp"

#include <atomic>
#include <utility>

#include "emulator/client/common/run_settings.hpp"

namespace rocemu::client::check {
namespace {

constinit std::atomic<std::uint64_t> demands_to_show = 0;

/// Each work queue completes in order. An error keeps its place too, so that it shows before its flushes.
bool may_overtake(const abi::Cqe& later, const abi::Cqe& earlier) {
  return later.status == abi::WcStatus::kSuccess && earlier.status == abi::WcStatus::kSuccess &&
         (later.qpn != earlier.qpn || later.is_receive() != earlier.is_receive());
}

}  // namespace

void show_all_completions() { ++demands_to_show; }

abi::Perturbation next_perturbation() {
  static constinit std::atomic<std::uint32_t> queues = 0;
  return {run_settings().seed, queues++};
}

CqPerturbation::CqPerturbation() : perturbation_{next_perturbation()} {}

std::uint32_t CqPerturbation::admit(const abi::CqRing& ring, std::uint32_t consumed,
                                    std::uint32_t available) {
  const std::uint64_t demands = demands_to_show.load();
  // No event will come for a CQE that is there when its CQ is armed, so the poll after arming must find it.
  const bool must_show_all = std::exchange(demands_met_, demands) != demands ||
                             ring.header().arm.load().arming != abi::Arming::kDisarmed;
  if (must_show_all) {
    // More may have been written since the caller counted them.
    available = ring.header().produced.load() - consumed;
    if (available > 0) let_one_overtake(ring, consumed, available);
    shown_ = consumed + available;
    return available;
  }
  if (const std::uint32_t left = shown_ - consumed; available == 0 || (left > 0 && left <= available))
    return std::min(left, available);

  const auto now = std::chrono::steady_clock::now();
  if (!hidden_until_) hidden_until_ = now + perturbation_.next_delay();
  if (now < *hidden_until_) return 0;
  hidden_until_.reset();
  let_one_overtake(ring, consumed, available);
  // Mostly all of them show, so that the delays do not add up along a full CQ.
  const std::uint32_t count = perturbation_.below(4) == 0 ? 1 + perturbation_.below(available) : available;
  shown_ = consumed + count;
  return count;
}

void CqPerturbation::let_one_overtake(const abi::CqRing& ring, std::uint32_t first, std::uint32_t count) {
  std::uint32_t index = first + perturbation_.below(count);
  const abi::Cqe moved = ring.load(index);
  for (; index != first && may_overtake(moved, ring.load(index - 1)); --index)
    ring.store(index, ring.load(index - 1));
  ring.store(index, moved);
}

}  // namespace rocemu::client::check
