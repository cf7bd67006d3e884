#include "emulator/fabric/held_frames.hpp"

#include "wire/congestion.hpp"

namespace rocemu::fabric {
namespace {

/// A frame that is to be reordered waits this long for the next of its flow.
constexpr Time kLongestWaitToBeOvertaken = std::chrono::milliseconds{1};
/// What keeping a frame costs beside its bytes.
constexpr std::size_t kOverheadPerFrame = 128;

/// Behind the BTH, so that the frame still parses, still names its QP, and has a wrong ICRC.
void flip_a_bit(MutableBytes copy, Bytes frame, const wire::Packet& packet, std::uint64_t random) {
  const auto ip_start = static_cast<std::size_t>(packet.covered.data() - frame.data());
  const MutableBytes exposed =
      copy.subspan(ip_start, packet.covered.size() + wire::kIcrcSize)
          .subspan(packet.ip_header.size() + wire::kUdpHeaderSize + wire::Bth::kSize);
  exposed[(random / 8) % exposed.size()] ^= std::byte{1} << (random % 8);
}

}  // namespace

bool HeldFrames::hold(Bytes frame, const wire::Packet& packet, const Fate& fate) {
  const std::size_t cost = (frame.size() + kOverheadPerFrame) * fate.copies;
  if (bytes_ + cost > kMostHeldBytes) return false;
  bytes_ += cost;

  Flow& flow = flows_[fate.flow];
  flow.frames += fate.copies;
  flow.last_due = std::max(flow.last_due, fate.due);
  const Time due = flow.last_due + (fate.is_reordered ? kLongestWaitToBeOvertaken : Time{});
  for (unsigned made = 0; made < fate.copies; ++made) {
    Frame copy{frame.begin(), frame.end()};
    if (fate.is_marked) wire::mark_congested(copy);
    // Once, so that each hit of the rule is one damaged frame.
    if (fate.corruption && made == 0) flip_a_bit(copy, frame, packet, *fate.corruption);
    const auto held = frames_.emplace(due, Held{std::move(copy), fate.flow});
    if (fate.is_reordered) flow.reordered.push_back(held);
  }
  if (fate.is_reordered) return true;
  for (const Queue::iterator overtaken : std::exchange(flow.reordered, {})) {
    Queue::node_type node = frames_.extract(overtaken);
    node.key() = due;
    frames_.insert(std::move(node));
  }
  return true;
}

HeldFrames::Frame HeldFrames::take() {
  const auto flow = flows_.find(frames_.begin()->second.flow);
  std::erase(flow->second.reordered, frames_.begin());
  if (--flow->second.frames == 0) flows_.erase(flow);
  Frame frame = std::move(frames_.extract(frames_.begin()).mapped().frame);
  bytes_ -= frame.size() + kOverheadPerFrame;
  return frame;
}

void HeldFrames::hasten(Time now) {
  for (Queue late = std::exchange(frames_, {}); !late.empty();) {
    Queue::node_type node = late.extract(late.begin());
    node.key() = std::min(node.key(), now);
    frames_.insert(frames_.end(), std::move(node));
  }
  for (auto& [hash, flow] : flows_) flow = {.frames = flow.frames};
}

}  // namespace rocemu::fabric
