#include "emulator/capture/analysis/reorder_buffer.hpp"

#include <iterator>
#include <utility>

namespace rocemu::analysis {
namespace {

constexpr std::size_t kMaxHeldInOneFlow = 8192;
constexpr std::size_t kMaxHeldInAllFlows = 16'384;

}  // namespace

bool ReorderBuffer::is_overfull() const {
  return size() > kMaxHeldInOneFlow || (!empty() && total_ > kMaxHeldInAllFlows);
}

const HeldRequest* ReorderBuffer::find(PsnPosition position) const {
  const auto found = held_.find(position);
  return found != held_.end() ? &found->second : nullptr;
}

void ReorderBuffer::insert(HeldRequest request) {
  const PsnPosition position = request.position;
  const auto earlier = held_.find(position);
  if (earlier == held_.end()) {
    held_.emplace(position, std::move(request));
    ++total_;
  } else if (earlier->second.is_damaged) {
    request.is_gap_reported = earlier->second.is_gap_reported;
    request.isolated_in_place_of.reset();
    earlier->second = std::move(request);
  }
}

void ReorderBuffer::note_continuation(PsnPosition position, std::uint64_t previous_frame) {
  const auto after = held_.lower_bound(position);
  if (after == held_.begin()) return;
  HeldRequest& before = std::prev(after)->second;
  if (before.packet->frame == previous_frame) before.isolated_in_place_of.reset();
}

HeldRequest ReorderBuffer::take_first() {
  --total_;
  return std::move(held_.extract(held_.begin()).mapped());
}

void ReorderBuffer::erase_before(PsnPosition end) {
  while (!empty() && held_.begin()->first < end) erase(held_.begin()->first);
}

}  // namespace rocemu::analysis
