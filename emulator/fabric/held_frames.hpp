// Copies of the frames that fault rules hold back at one port, in one direction.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "emulator/fabric/impairment.hpp"
#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::fabric {

using FrameCopy = std::vector<std::byte>;

class HeldFrames {
 public:
  /// Makes and alters the copies that the impairment calls for. Returns false if there is no room for them.
  bool hold(Bytes frame, Impairment impairment);

  /// Makes every frame due, and keeps their order.
  void make_all_due(Time now);

  std::size_t size() const { return frames_.size(); }
  bool is_empty() const { return frames_.empty(); }
  bool holds_flow(std::uint64_t flow) const { return !is_empty() && flows_.contains(flow); }
  Time next_due() const { return is_empty() ? kNever : frames_.begin()->first; }
  Time last_due() const { return is_empty() ? Time{} : frames_.rbegin()->first; }
  /// Removes the frame that is due first.
  FrameCopy take();

 private:
  struct Held {
    FrameCopy frame;
    std::uint64_t flow = 0;
  };
  using Queue = std::multimap<Time, Held>;
  /// Exists only while frames of the flow are held.
  struct Flow {
    std::size_t frames = 0;
    /// No later frame of the flow is due before this, so jitter never reorders it.
    Time last_due{};
    /// The frames that wait to be overtaken.
    std::vector<Queue::iterator> reordered{};
  };

  Queue frames_;
  std::unordered_map<std::uint64_t, Flow> flows_;
  std::size_t bytes_ = 0;
};

}  // namespace rocemu::fabric
