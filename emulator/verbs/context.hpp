// An open device: one connection to the daemon, and the memory that is shared over it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "emulator/abi/doorbell.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/shared_memory.hpp"
#include "emulator/verbs/canary.hpp"
#include "emulator/verbs/entry.hpp"
#include "emulator/verbs/event_sources.hpp"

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

class Context : public verbs_context {
 public:
  explicit Context(ibv_device* device);

  static Context& of(ibv_context* context) {
    std::byte* start = reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context);
    return *static_cast<Context*>(reinterpret_cast<verbs_context*>(start));
  }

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

  /// Succeeds once the daemon is gone, as the object then is too.
  void destroy(abi::ObjectKind kind, std::uint32_t handle);

  /// Runs `build`, which makes the library's side of an object that the daemon has just created. If
  /// that fails, the daemon's side is destroyed again.
  template <typename Build>
  auto adopt(abi::ObjectKind kind, abi::Handle handle, Build build) {
    try {
      return build();
    } catch (const std::exception&) {
      destroy(kind, static_cast<std::uint32_t>(handle));
      throw;
    }
  }

  std::byte* ring_memory(abi::RingLocation location);
  /// Makes a system call only if the engine is asleep.
  void ring_doorbell(std::uint32_t qpn);
  EventSources& event_sources() { return event_sources_; }
  std::shared_ptr<OpenChannels> open_channels() const { return open_channels_; }

  bool is_lost() const { return lost_.load(std::memory_order_acquire); }
  void mark_lost() { lost_.store(true, std::memory_order_release); }
  /// For a program that only polls. Cheap enough for every empty poll: it rarely asks the kernel.
  void check_daemon();
  /// True for one caller only, who then reports the fatal event.
  bool claim_fatal_event() { return !fatal_event_claimed_.test_and_set(); }

  /// In a forked child. Its copies of the rings are not mapped, and its copies of the locks may be held.
  void disown();
  bool is_inherited() const { return inherited_; }
  static constexpr const char* kInheritedReason =
      "the device was opened before fork(): open it again in this process";

 private:
  enum Descriptor : std::uint8_t { kDoorbellMemory, kWakeUp, kAsyncEvents, kDescriptorCount };
  using Descriptors = std::array<os::UniqueFd, kDescriptorCount>;

  Descriptors open(std::uint64_t guid);

  std::mutex control_mutex_;
  os::ControlClient control_;
  Canary canary_;
  Descriptors descriptors_;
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

/// The body of every verb that destroys an object. `Object` is the library's type behind `object`.
template <typename Object, typename Public>
int destroy_object(std::string_view verb, abi::ObjectKind kind, Public* object, std::uint32_t handle) {
  Context& context = Context::of(object->context);
  // Exit handlers of a forked child do this. The object is its parent's, and stays.
  if (context.is_inherited()) return 0;
  return status_of(verb, [&] {
    if constexpr (requires(Object& known) { known.prepare_to_destroy(); }) {
      static_cast<Object*>(object)->prepare_to_destroy();
    }
    context.destroy(kind, handle);
    delete static_cast<Object*>(object);
  });
}

}  // namespace rocemu::verbs
