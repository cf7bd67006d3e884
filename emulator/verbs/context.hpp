// An open device: one connection to the daemon, and the memory that is shared over it.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "emulator/abi/doorbell.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/shared_memory.hpp"
#include "emulator/verbs/canary.hpp"
#include "emulator/verbs/device_list.hpp"
#include "emulator/verbs/entry.hpp"
#include "emulator/verbs/event_sources.hpp"
#include "emulator/verbs/signal_proof_mutex.hpp"

namespace rocemu::verbs {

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

/// Each object remembers its context as its `home`, and so knows whether it was inherited across fork().
class Context {
 public:
  explicit Context(const Device& device);

  /// For a verb that is given no object. In a forked child it connects again, which may throw.
  static Context& of(ibv_context* context);

  template <abi::Request Request>
  Request::Reply call(const Request& request, std::span<os::UniqueFd> descriptors = {}) {
    if (is_inherited()) throw abi::Refusal{EIO, kInheritedReason};
    const std::scoped_lock lock{control_mutex_};
    try {
      return control_.call(request, {}, descriptors);
    } catch (const os::DaemonGone&) {
      mark_lost();
      throw;
    }
  }

  /// For a request with a path. Like Linux, it waits while the peer's MAC address is being asked for.
  template <abi::Request Request>
  Request::Reply call_with_path(const Request& request) {
    for (std::chrono::microseconds waited{};;) {
      try {
        return call(request);
      } catch (const abi::Refusal& refusal) {
        if (refusal.error() != EINPROGRESS) throw;
        waited += pause_for_neighbour(waited, refusal);
      }
    }
  }

  /// For a request that takes something away. It succeeds once the daemon is gone, as that then is too.
  template <abi::Request Request>
  void undo(const Request& request) {
    try {
      call(request);
    } catch (const os::DaemonGone&) {
      return;
    }
  }

  /// Runs `build`, which makes the library's side of an object that the daemon has just created. If
  /// that fails, the daemon's side is destroyed again.
  template <typename Build>
  auto adopt(abi::ObjectKind kind, abi::Handle handle, Build build) {
    try {
      return build();
    } catch (const std::exception&) {
      undo(abi::Destroy{.kind = kind, .object = handle});
      throw;
    }
  }

  /// Handles are only unique within a context, so another's could name the wrong object. Throws a refusal.
  void check_owns(const Context& home, const std::string& field) const;

  std::byte* ring_memory(abi::RingLocation location);
  /// Makes a system call only if the engine is asleep.
  void ring_doorbell(std::uint32_t qpn);
  int async_descriptor() const { return descriptors_[kAsyncEvents].get(); }
  EventSources& event_sources() { return event_sources_; }
  std::shared_ptr<OpenChannels> open_channels() const { return open_channels_; }

  bool is_lost() const { return lost_.load(std::memory_order_acquire); }
  void mark_lost();
  /// For a program that only polls. Cheap enough for every empty poll: it rarely asks the kernel.
  void check_daemon();
  /// True for one caller only, who then reports the fatal event.
  bool claim_fatal_event() { return !fatal_event_claimed_.test_and_set(); }

  /// In a forked child. Its copies of the rings are not mapped, and its copies of the locks may be held.
  void disown();
  /// The program may have noted the old number, or made it non-blocking.
  void take_over_async_descriptor(Context& inherited);
  bool is_inherited() const { return inherited_; }
  static constexpr const char* kInheritedReason =
      "the object was created before fork(): create another in this process";

 private:
  enum Descriptor : std::uint8_t { kDoorbellMemory, kWakeUp, kAsyncEvents, kDescriptorCount };
  using Descriptors = std::array<os::UniqueFd, kDescriptorCount>;

  Descriptors open(std::uint64_t guid);
  /// Returns how long it has paused, or throws once that has been too long.
  static std::chrono::microseconds pause_for_neighbour(std::chrono::microseconds waited,
                                                       const abi::Refusal& refusal);

  SignalProofMutex control_mutex_;
  os::ControlClient control_;
  Canary canary_;
  Descriptors descriptors_;
  ino_t async_inode_ = os::socket_inode(async_descriptor());
  os::Mapping doorbell_;
  std::mutex arenas_mutex_;
  std::map<std::uint64_t, os::Mapping> arenas_;
  EventSources event_sources_;
  std::shared_ptr<OpenChannels> open_channels_ = std::make_shared<OpenChannels>();
  std::atomic<bool> lost_ = false;
  std::atomic<std::int64_t> last_check_tick_ = 0;
  std::atomic_flag fatal_event_claimed_;
  bool inherited_ = false;
};

/// The daemon checks this too, but it may be gone.
inline void refuse_if_in_use(bool in_use) {
  if (in_use) throw abi::Refusal{EBUSY, "it is still in use"};
}

/// The body of every verb that destroys an object. `handle` is the one that the program can see, and damage.
template <typename Object>
int destroy_object(std::string_view verb, abi::ObjectKind kind, Object* object, std::uint32_t handle) {
  Context& home = object->home;
  // Exit handlers of a forked child do this. The object is its parent's, and stays.
  if (home.is_inherited()) return 0;
  return status_of(verb, [&] {
    if constexpr (requires { object->prepare_to_destroy(); }) object->prepare_to_destroy();
    home.undo(abi::Destroy{.kind = kind, .object = abi::Handle{handle}});
    delete object;
  });
}

}  // namespace rocemu::verbs
