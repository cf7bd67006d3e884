#include "emulator/capture/analysis/unpaired_flows.hpp"

#include <iterator>

namespace rocemu::analysis {
namespace {

constexpr std::size_t kNearestBelow = 32;
/// A flow that starts above a response's PSN may have sent that before the capture began.
constexpr std::size_t kNearestAbove = 8;
/// So many flows may share a port by chance.
constexpr std::uint32_t kFewFlows = 4;

}  // namespace

void UnpairedFlows::count(const Flow& flow) {
  ++flows_;
  ++ports_[flow.source_port].flows;
}

void UnpairedFlows::uncount(const Flow& flow) {
  --flows_;
  --ports_[flow.source_port].flows;
}

bool UnpairedFlows::is_common(std::uint16_t port) const {
  const auto found = ports_.find(port);
  return found != ports_.end() && found->second.flows > std::max(kFewFlows, flows_ / 8);
}

void UnpairedFlows::add(Flow& flow, wire::Psn first) {
  all_[{first.raw(), flow.index}] = &flow;
  ports_[flow.source_port].starts[{first.raw(), flow.index}] = &flow;
}

void UnpairedFlows::remove(const Flow& flow, wire::Psn first) {
  all_.erase({first.raw(), flow.index});
  ports_[flow.source_port].starts.erase({first.raw(), flow.index});
}

UnpairedFlows::Nearest UnpairedFlows::nearest(wire::Psn psn, std::uint16_t port) const {
  const auto found = ports_.find(port);
  return found != ports_.end() ? nearest_in(found->second.starts, psn) : Nearest{};
}

// PSNs wrap, so both walks go on at the other end of the map.
UnpairedFlows::Nearest UnpairedFlows::nearest_in(const Starts& starts, wire::Psn psn) const {
  Nearest nearest;
  auto above = starts.lower_bound({psn.raw() + 1, 0});
  auto below = above;
  const auto step_down = [&] { return below = std::prev(below == starts.begin() ? starts.end() : below); };
  while (nearest.flows.size() < std::min(starts.size(), kNearestBelow))
    nearest.flows.push_back(step_down()->second);
  if (nearest.flows.size() == starts.size()) return nearest;

  nearest.is_complete = psn.since(wire::Psn{step_down()->first.first}) >= longest_extent_;
  while (nearest.flows.size() < std::min(starts.size(), kNearestBelow + kNearestAbove)) {
    if (above == starts.end()) above = starts.begin();
    nearest.flows.push_back(above++->second);
  }
  return nearest;
}

}  // namespace rocemu::analysis
