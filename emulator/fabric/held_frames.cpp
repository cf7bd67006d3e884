#include "emulator/fabric/held_frames.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "emulator/fabric/rule.hpp"

namespace rocemu::fabric {
namespace {

/// A frame that is to be reordered waits this long for the next of its flow.
constexpr Time kLongestWaitToBeOvertaken = std::chrono::milliseconds{1};
/// The memory that a held frame takes beside its bytes.
constexpr std::size_t kOverheadPerFrame = 128;

}  // namespace

bool HeldFrames::hold(Bytes frame, Impairment impairment) {
  const std::size_t cost = (frame.size() + kOverheadPerFrame) * impairment.copies;
  if (bytes_ + cost > kMostHeldBytes) return false;
  bytes_ += cost;

  Flow& flow = flows_[impairment.flow];
  flow.frames += impairment.copies;
  flow.last_due = std::max(flow.last_due, impairment.due);
  const Time due = flow.last_due + (impairment.is_reordered ? kLongestWaitToBeOvertaken : Time{});
  for (unsigned made = 0; made < impairment.copies; ++made) {
    FrameCopy copy{frame.begin(), frame.end()};
    impairment.alter(copy);
    // Only the first copy is corrupted, so that each hit of a rule is one damaged frame.
    impairment.corruption.reset();
    const auto held = frames_.emplace(due, Held{std::move(copy), impairment.flow});
    if (impairment.is_reordered) flow.reordered.push_back(held);
  }
  if (impairment.is_reordered) return true;
  for (const Queue::iterator overtaken : std::exchange(flow.reordered, {})) {
    Queue::node_type node = frames_.extract(overtaken);
    node.key() = due;
    frames_.insert(std::move(node));
  }
  return true;
}

FrameCopy HeldFrames::take() {
  const auto flow = flows_.find(frames_.begin()->second.flow);
  std::erase(flow->second.reordered, frames_.begin());
  if (--flow->second.frames == 0) flows_.erase(flow);
  FrameCopy frame = std::move(frames_.extract(frames_.begin()).mapped().frame);
  bytes_ -= frame.size() + kOverheadPerFrame;
  return frame;
}

void HeldFrames::make_all_due(Time now) {
  for (Queue late = std::exchange(frames_, {}); !late.empty();) {
    Queue::node_type node = late.extract(late.begin());
    node.key() = std::min(node.key(), now);
    frames_.insert(frames_.end(), std::move(node));
  }
  for (auto& [hash, flow] : flows_) flow = {.frames = flow.frames};
}

}  // namespace rocemu::fabric
