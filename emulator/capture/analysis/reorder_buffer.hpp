// Holds the RC requests that lie beyond a gap in the PSNs, until later packets explain the gap.
#pragma once

#include <map>
#include <optional>
#include <ranges>

#include "emulator/capture/analysis/flow.hpp"
#include "emulator/capture/analysis/owned_packet.hpp"

namespace rocemu::analysis {

struct HeldRequest {
  OwnedPacket packet;
  PsnPosition position = 0;
  /// The number of PSNs that the request takes.
  std::uint32_t span = 1;
  /// The ICRC is bad, so only the PSN is used.
  bool is_damaged = false;
  bool is_gap_reported = false;
  /// The position that was due when the request came. It is set only while the request is isolated: it does
  /// not continue the request before it in the file, and the next one does not continue it.
  std::optional<PsnPosition> isolated_in_place_of;
  /// When the request was last sent again. The ACK timer restarts then.
  std::optional<Time> repeated_at{};
};

class ReorderBuffer {
 public:
  /// `total` counts the requests in the buffers of all flows.
  explicit ReorderBuffer(std::size_t& total) : total_{total} {}

  bool empty() const { return held_.empty(); }
  std::size_t size() const { return held_.size(); }
  /// Whether this buffer, or all of them together, have outgrown their limit.
  bool is_overfull() const;

  // These return null if there is no such request.
  HeldRequest* first() { return empty() ? nullptr : &held_.begin()->second; }
  const HeldRequest* last() const { return empty() ? nullptr : &held_.rbegin()->second; }
  const HeldRequest* find(PsnPosition position) const;
  auto requests() { return std::views::values(held_); }

  /// An earlier request at the same position stays, unless it was damaged.
  void insert(HeldRequest request);
  void note_repeat(PsnPosition position, Time now) { held_.at(position).repeated_at = now; }
  /// The request at `position` continues that of `previous_frame`, so the earlier one is not isolated.
  void note_continuation(PsnPosition position, std::uint64_t previous_frame);

  HeldRequest take_first();
  void erase(PsnPosition position) { total_ -= held_.erase(position); }
  void erase_before(PsnPosition end);

 private:
  std::map<PsnPosition, HeldRequest> held_;
  std::size_t& total_;
};

}  // namespace rocemu::analysis
