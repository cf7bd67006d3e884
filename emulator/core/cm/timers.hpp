// The timer of each cm_id, which runs for a response or for timewait.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "wire/mad.hpp"
#include "wire/time.hpp"

namespace rocemu::cm {

/// Control requests do not carry the time, so `set` only records a duration. The timer starts when the device
/// next transmits, which is also when the message that it guards leaves.
class Timers {
 public:
  void set(wire::CommId id, Time duration) {
    cancel(id);
    unstarted_[id] = duration;
  }

  void cancel(wire::CommId id) {
    unstarted_.erase(id);
    if (const auto running = deadlines_.extract(id)) queue_.erase({running.mapped(), id});
  }

  bool has_unstarted() const { return !unstarted_.empty(); }

  void start_all(Time now) {
    for (const auto& [id, duration] : unstarted_) {
      deadlines_[id] = now + duration;
      queue_.emplace(now + duration, id);
    }
    unstarted_.clear();
  }

  Time next_deadline() const { return queue_.empty() ? kNever : queue_.begin()->first; }

  std::optional<wire::CommId> take_expired(Time now) {
    if (queue_.empty() || next_deadline() > now) return std::nullopt;
    const wire::CommId id = queue_.begin()->second;
    cancel(id);
    return id;
  }

 private:
  std::map<wire::CommId, Time> unstarted_;
  std::map<wire::CommId, Time> deadlines_;
  std::set<std::pair<Time, wire::CommId>> queue_;
};

}  // namespace rocemu::cm
