// The objects that events can name, and the rule that an object outlives its unacknowledged events.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "emulator/abi/event.hpp"

namespace rocemu::verbs {

class EventSources {
 public:
  /// `object` is the `ibv_cq`, `ibv_srq` or `ibv_qp` that the program knows.
  void add(abi::Handle handle, void* object) {
    const std::scoped_lock lock{mutex_};
    sources_[handle] = {.object = object};
  }

  /// Counts one event as reported, and returns its object. Null if that has been destroyed meanwhile.
  void* report(abi::Handle handle) {
    const std::scoped_lock lock{mutex_};
    const auto found = sources_.find(handle);
    if (found == sources_.end() || found->second.object == nullptr) return nullptr;
    ++found->second.unacknowledged;
    return found->second.object;
  }

  void acknowledge(abi::Handle handle, unsigned count) {
    const std::scoped_lock lock{mutex_};
    const auto found = sources_.find(handle);
    if (found == sources_.end()) return;
    // Some programs acknowledge events that they never got.
    found->second.unacknowledged -= std::min<std::uint64_t>(count, found->second.unacknowledged);
    if (found->second.object == nullptr) acknowledged_.notify_all();
  }

  /// Waits until every reported event is acknowledged, as libibverbs does.
  void remove(abi::Handle handle) {
    std::unique_lock lock{mutex_};
    Source& source = sources_[handle];
    source.object = nullptr;
    acknowledged_.wait(lock, [&] { return source.unacknowledged == 0; });
    sources_.erase(handle);
  }

 private:
  struct Source {
    void* object = nullptr;
    std::uint64_t unacknowledged = 0;
  };

  std::mutex mutex_;
  std::condition_variable acknowledged_;
  std::map<abi::Handle, Source> sources_;
};

}  // namespace rocemu::verbs
