// An open device in one process: a control socket to the daemon, and the doorbell and rings that the two
// share.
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
#include "emulator/client/check/checked_device.hpp"
#include "emulator/client/common/signal_proof_mutex.hpp"
#include "emulator/client/verbs/device_list.hpp"
#include "emulator/client/verbs/event_sources.hpp"
#include "emulator/client/verbs/identity_page.hpp"
#include "emulator/client/verbs/open_channels.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::client::verbs {

class VerbsCq;

/// Each verbs object refers to its `ucontext`, and so knows whether it was inherited across fork().
class UserContext final : public check::CheckedDevice {
 public:
  explicit UserContext(const VerbsDevice& device);

  std::string_view name() const override { return device_.name; }
  std::uint64_t guid() const { return device_.guid; }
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

  /// Sends a request that holds an address vector. As on Linux, the call waits while the peer's MAC address
  /// is being resolved.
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

  /// Sends a request that destroys or detaches something. It succeeds if the daemon is gone, since the object
  /// is then gone too.
  template <abi::Request Request>
  void undo(const Request& request) {
    try {
      call(request);
    } catch (const os::DaemonGone&) {
      return;
    }
  }

  /// Throws `ErrnoError` unless the object named `field` was created on this context.
  void check_owns(const UserContext& ucontext, const std::string& field) const;

  bool moves_private_pages() const { return device_info_.moves_private_pages != 0; }
  void add(VerbsCq& cq);
  void remove(VerbsCq& cq);
  /// Counts the work queue's unpolled CQEs, in all CQs.
  std::uint32_t count_unpolled(const void* queue);
  /// The daemon may give out the number of a QP or an XRC SRQ as soon as it has destroyed one. Whoever
  /// creates or destroys one holds this, so that no CQ ever lists two under one number.
  std::unique_lock<SignalProofMutex> lock_queue_numbers() { return std::unique_lock{numbers_mutex_}; }

  std::byte* ring_memory(abi::RingLocation location);
  abi::PollWait& poll_wait() const { return doorbell().poll_wait(); }
  /// Makes a system call only if the engine is asleep.
  void ring_doorbell(std::uint32_t qpn) override;
  void await_doorbell() override;
  abi::WatchMr::Reply watch_mr(const abi::WatchMr& request) override;
  const os::GuardedFd& async_events() const { return async_events_; }
  EventSources& event_sources() { return event_sources_; }
  std::shared_ptr<OpenChannels> open_channels() const { return open_channels_; }

  bool is_lost() const { return lost_.load(std::memory_order_acquire); }
  void mark_lost();
  /// Says why a lost context was lost.
  abi::ErrnoError cause_of_loss() const;
  /// Notices a dead daemon in a program that only polls. It rarely asks the kernel, so it is cheap enough for
  /// every empty poll.
  void check_daemon();
  /// Returns true to one caller only, who then reports IBV_EVENT_DEVICE_FATAL.
  bool claim_fatal_event() { return !fatal_event_claimed_.test_and_set(); }

  /// Marks the context as inherited, in a forked child. The child has no mapping of the rings, and its copies
  /// of the locks may be held.
  void disown();
  /// Gives this context's `async_fd` the number and flags of the inherited one. The program may have noted
  /// that number, or made it non-blocking.
  void take_over_async_descriptor(UserContext& inherited);
  /// `newer` has just been opened. If it has one of this context's descriptor numbers, the program must have
  /// closed that descriptor.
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
  /// On hardware, creating a queue takes no descriptor. This spare one is closed for a moment when mapping an
  /// arena needs a descriptor and none is free.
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
