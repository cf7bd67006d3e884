// The frames that faults hold back at one port, in one direction.
#pragma once

#include <unordered_map>
#include <vector>

#include "emulator/fabric/rule_set.hpp"

namespace rocemu::fabric {

class HeldFrames {
 public:
  using Frame = std::vector<std::byte>;

  /// Makes the copies that the fate calls for, changed as it says. `packet` is that of the frame. False if
  /// there is no room for them.
  bool hold(Bytes frame, const wire::Packet& packet, const Fate& fate);

  /// Makes them all due, in their order.
  void hasten(Time now);

  std::size_t size() const { return frames_.size(); }
  bool is_empty() const { return frames_.empty(); }
  Time next_due() const { return is_empty() ? kNever : frames_.begin()->first; }
  Time last_due() const { return is_empty() ? Time{} : frames_.rbegin()->first; }
  /// The one that is due next.
  Frame take();

 private:
  struct Held {
    Frame frame;
    std::uint64_t flow = 0;
  };
  using Queue = std::multimap<Time, Held>;
  /// Only while a flow has frames here.
  struct Flow {
    std::size_t frames = 0;
    /// A delay never lets one frame overtake another.
    Time last_due{};
    /// Those that wait to be overtaken.
    std::vector<Queue::iterator> reordered{};
  };

  Queue frames_;
  std::unordered_map<std::uint64_t, Flow> flows_;
  std::size_t bytes_ = 0;
};

}  // namespace rocemu::fabric
