// An open device: one connection to the daemon, and the memory that is shared over it.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "emulator/abi/control.hpp"
#include "emulator/abi/doorbell.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/common/c_boundary.hpp"
#include "emulator/client/common/signal_proof_mutex.hpp"
#include "emulator/client/verbs/device_list.hpp"
#include "emulator/client/verbs/event_sources.hpp"
#include "emulator/client/verbs/identity_page.hpp"
#include "emulator/client/verbs/open_channels.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::client::verbs {

class VerbsCq;

/// Each object remembers its context as its `ucontext`, and so knows whether it was inherited across fork().
class UserContext {
 public:
  explicit UserContext(const VerbsDevice& device);

  const abi::OpenDevice::Reply& device_info() const { return device_info_; }

  template <abi::Request Request>
  Request::Reply call(const Request& request, std::span<os::UniqueFd> descriptors = {},
                      std::span<const int> sent = {}) {
    if (is_inherited()) throw abi::ErrnoError{EIO, kInheritedReason};
    const std::scoped_lock lock{control_mutex_};
    try {
      return control_.call(request, sent, descriptors);
    } catch (const os::DaemonGone&) {
      mark_lost();
      throw;
    } catch (const os::SocketClosed&) {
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
      } catch (const abi::ErrnoError& failure) {
        if (failure.error() != EINPROGRESS) throw;
        waited += pause_for_neighbour(waited, failure);
      }
    }
  }

  /// Gives the queue's new ring to `move_to`, with its depth. Meanwhile nothing else may use the old one.
  template <abi::Request Request, typename MoveTo>
  void resize(abi::Handle queue, std::uint32_t depth, MoveTo move_to) {
    std::byte* memory = ring_memory(call(Request{{.queue = queue, .depth = depth}}).ring);
    move_to(memory,
            static_cast<std::uint32_t>(call(Request{{.queue = queue, .depth = depth, .is_final = 1}}).depth));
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

  /// Throws a refusal.
  void check_owns(const UserContext& ucontext, const std::string& field) const;

  bool moves_private_pages() const { return device_info_.moves_private_pages != 0; }
  void add(VerbsCq& cq);
  void remove(VerbsCq& cq);
  /// The completions of that work queue that wait in any CQ.
  std::uint32_t count_unpolled(const void* queue);
  /// The daemon may give out the number of a QP or an XRC SRQ as soon as it has destroyed one. Whoever
  /// creates or destroys one holds this, so that no CQ ever lists two under one number.
  std::unique_lock<SignalProofMutex> lock_queue_numbers() { return std::unique_lock{numbers_mutex_}; }

  std::byte* ring_memory(abi::RingLocation location);
  /// Makes a system call only if the engine is asleep.
  void ring_doorbell(std::uint32_t qpn);
  const os::GuardedFd& async_events() const { return async_events_; }
  EventSources& event_sources() { return event_sources_; }
  std::shared_ptr<OpenChannels> open_channels() const { return open_channels_; }

  bool is_lost() const { return lost_.load(std::memory_order_acquire); }
  void mark_lost();
  /// For a context that is lost.
  abi::ErrnoError cause_of_loss() const;
  /// For a program that only polls. Cheap enough for every empty poll: it rarely asks the kernel.
  void check_daemon();
  /// True for one caller only, who then reports the fatal event.
  bool claim_fatal_event() { return !fatal_event_claimed_.test_and_set(); }

  /// In a forked child. Its copies of the rings are not mapped, and its copies of the locks may be held.
  void disown();
  /// The program may have noted the old number, or made it non-blocking.
  void take_over_async_descriptor(UserContext& inherited);
  /// `newer` has just been opened, so any number that both have was closed under this one.
  void note_descriptors_of(const UserContext& newer) {
    wake_up_.note_reuse_of(newer.wake_up_.unchecked().get());
  }
  bool is_inherited() const { return inherited_; }
  static constexpr const char* kInheritedReason =
      "the object was created before fork(): create another in this process";

 private:
  void keep_spare_descriptor();
  os::Mapping map_arena(std::uint64_t index);
  void wake_engine();
  /// Returns how long it has paused, or throws once that has been too long.
  static std::chrono::microseconds pause_for_neighbour(std::chrono::microseconds waited,
                                                       const abi::ErrnoError& failure);

  abi::Doorbell& doorbell() const { return *reinterpret_cast<abi::Doorbell*>(doorbell_->data()); }

  const VerbsDevice& device_;
  SignalProofMutex numbers_mutex_;
  SignalProofMutex control_mutex_;
  os::ControlClient control_;
  IdentityPage identity_page_;
  abi::OpenDevice::Reply device_info_;
  os::GuardedFd wake_up_;
  os::GuardedFd async_events_;
  /// On hardware a queue takes no descriptor, so this is given up for the moment that an arena needs one.
  os::GuardedFd spare_;
  os::FileIdentity standard_error_ = os::FileIdentity::of(STDERR_FILENO);
  std::unique_ptr<os::Mapping> doorbell_;
  std::mutex arenas_mutex_;
  std::map<std::uint64_t, os::Mapping> arenas_;
  std::mutex cqs_mutex_;
  std::set<VerbsCq*> cqs_;
  EventSources event_sources_;
  std::shared_ptr<OpenChannels> open_channels_ = std::make_shared<OpenChannels>();
  std::atomic<bool> lost_ = false;
  std::atomic<std::int64_t> last_check_tick_ = 0;
  std::atomic_flag fatal_event_claimed_;
  bool inherited_ = false;
};

}  // namespace rocemu::client::verbs
