// Which of a context's event channels still exist.
#pragma once

#include <mutex>
#include <set>

#include "emulator/abi/event.hpp"

namespace rocemu::client::verbs {

/// A context's completion channels, and its asynchronous events under `kNone`. This is shared with the
/// threads that wait on them, who may wake up after the channel or the context is gone. They touch either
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
