// The objects that events can name, and the rule that an object outlives its unacknowledged events.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string_view>

#include "emulator/abi/event.hpp"

namespace rocemu::client::verbs {

enum class EventKind : std::uint8_t { kCompletion, kAsync };

class EventSources {
 public:
  /// `object` is the `ibv_cq`, `ibv_srq` or `ibv_qp` that the program knows.
  void add(abi::Handle handle, void* object) {
    const std::scoped_lock lock{mutex_};
    sources_[handle] = {.object = object};
  }

  /// Counts one event as reported, and returns its object. It returns null if the object has been destroyed
  /// meanwhile.
  void* report(abi::Handle handle, EventKind kind) {
    const std::scoped_lock lock{mutex_};
    const auto found = sources_.find(handle);
    if (found == sources_.end() || found->second.object == nullptr) return nullptr;
    ++found->second.unacknowledged(kind);
    return found->second.object;
  }

  void acknowledge(abi::Handle handle, EventKind kind, unsigned count) {
    const std::scoped_lock lock{mutex_};
    const auto found = sources_.find(handle);
    if (found == sources_.end()) return;
    // Some programs acknowledge events that they never got.
    std::uint64_t& unacknowledged = found->second.unacknowledged(kind);
    unacknowledged -= std::min<std::uint64_t>(count, unacknowledged);
    if (found->second.object == nullptr) acknowledged_.notify_all();
  }

  /// Waits until every reported event is acknowledged, as libibverbs does. The thread that has an event may
  /// use the object until then, so this must come before the daemon frees its rings.
  void remove(abi::Handle handle, std::string_view verb);

  /// Removes the object without waiting. Destructors use this, since they also run when creation has failed
  /// half-way.
  void forget(abi::Handle handle) {
    const std::scoped_lock lock{mutex_};
    sources_.erase(handle);
  }

 private:
  struct Source {
    std::uint64_t& unacknowledged(EventKind kind) {
      return kind == EventKind::kCompletion ? completion_events : async_events;
    }

    void* object = nullptr;
    std::uint64_t completion_events = 0;
    std::uint64_t async_events = 0;
  };

  std::mutex mutex_;
  std::condition_variable acknowledged_;
  std::map<abi::Handle, Source> sources_;
};

}  // namespace rocemu::client::verbs
