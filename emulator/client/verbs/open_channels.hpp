// Which of a context's event channels still exist.
#pragma once

#include <mutex>
#include <set>

#include "emulator/abi/event.hpp"

namespace rocemu::client::verbs {

/// The handles of a context's completion channels, with `kNone` for its asynchronous events. Waiting threads
/// share this set, because they may wake up after the channel or the context is gone. They touch either one
/// only while they hold the mutex and their channel is listed.
struct OpenChannels {
  void add(abi::Handle channel) {
    const std::scoped_lock lock{mutex};
    handles.insert(channel);
  }

  void remove(abi::Handle channel) {
    const std::scoped_lock lock{mutex};
    handles.erase(channel);
  }

  void clear() {
    const std::scoped_lock lock{mutex};
    handles.clear();
  }

  std::mutex mutex;
  std::set<abi::Handle> handles{abi::Handle::kNone};
};

}  // namespace rocemu::client::verbs
