#include "dpdk_port/ethernet_link.hpp"

#include <rte_ethdev.h>

#include <utility>

namespace rocemu::dpdk {
namespace {

using namespace std::chrono_literals;

constexpr Time kRetryInterval = 200us;
/// A peer that has stopped reading must not stop our timers and our local traffic with it.
constexpr Time kLongestStall = 100ms;

}  // namespace

void EthernetLink::tick(Time now) {
  now_ = now;
  const bool has_moved = std::exchange(taken_, port_.frames_taken()) != port_.frames_taken();
  if (has_moved || !port_.has_unsent()) stalled_since_ = kNever;
  if (!port_.has_unsent()) return;
  stalled_since_ = std::min(stalled_since_, now);
  if (now - stalled_since_ > kLongestStall) port_.discard_unsent(losses_);
}

Time EthernetLink::next_deadline() const { return port_.has_unsent() ? now_ + kRetryInterval : kNever; }

netdev::LinkLosses EthernetLink::take_losses() {
  rte_eth_stats totals{};
  const std::uint64_t missed = rte_eth_stats_get(port_.id(), &totals) == 0 ? totals.imissed : missed_;
  losses_.missed = missed - std::exchange(missed_, missed);
  return std::exchange(losses_, {});
}

}  // namespace rocemu::dpdk
