// Follows the WQEs of one send queue, and holds them back from the device while the program runs on.
//
// A program may reuse a send buffer once anything shows that it was sent, even a reply over TCP, which the
// library cannot see. So a change is only certain to be an error while the device has not yet seen the WQE.
// The tracker therefore publishes a WQE only when its thread starts to wait, and compares the buffer just
// before. A thread that waits may need only its oldest completion, so signalled WQEs go out one at a time.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>

#include "emulator/abi/perturbation.hpp"
#include "emulator/abi/ring.hpp"
#include "emulator/client/check/checker_thread.hpp"
#include "emulator/client/check/memory_checks.hpp"
#include "emulator/client/check/threads.hpp"

namespace rocemu::client::check {

struct TrackedSq {
  QueueIdentity identity;
  std::uint32_t qpn = 0;
  abi::SendRing ring;
  std::function<std::uint64_t(std::uint32_t index)> wr_id_at;
};

inline std::span<const abi::Sge> sges_in(const abi::SendRing& ring, std::uint32_t index) {
  return {reinterpret_cast<const abi::Sge*>(ring.body(index).data()), ring.load(index).num_sge};
}

/// What has been learnt about each place that posts, so that holding its WQEs never slows a program for long.
class HoldPolicy {
 public:
  /// How long a post from that site is held if its thread never polls. Zero if it is not held.
  std::chrono::microseconds limit_for(const CallSite& site) const;
  /// A post from that site has reached its limit. Its thread waits in a way that the library cannot see, such
  /// as by spinning on memory, so later posts from there are held for less.
  void shorten(const CallSite& site) { ++sites_[&site].limits_reached; }

  /// Whether a new post from that site waits until the completions before it have been polled. That costs a
  /// round trip, so only a site's first posts do.
  bool take_single_turn(const CallSite& site);
  void end_single_turns(const CallSite& site) { sites_[&site].single_turns = 0; }

 private:
  struct Site {
    unsigned limits_reached = 0;
    unsigned single_turns = 1024;
  };

  std::unordered_map<const CallSite*, Site> sites_;
};

/// The copies of buffers are reused, since the C library would fault their pages in each time.
class BufferCopies {
 public:
  /// The result is empty if there is no memory for it.
  std::vector<std::byte> take(std::size_t size);
  void give_back(std::vector<std::byte> copy);
  bool are_too_large() const;

 private:
  std::vector<std::vector<std::byte>> spares_;
  std::size_t taken_bytes_ = 0;
};

class SendTracker {
 public:
  SendTracker(TrackedSq sq, MrTable& mrs, HoldPolicy& policy, BufferCopies& copies,
              std::optional<abi::Perturbation> perturbation)
      : sq_{std::move(sq)}, mrs_{mrs}, policy_{policy}, copies_{copies}, perturbation_{perturbation} {}
  SendTracker(const SendTracker&) = delete;
  SendTracker& operator=(const SendTracker&) = delete;
  ~SendTracker() { discard_all(); }

  const TrackedSq& sq() const { return sq_; }
  /// The index after the last WQE that `add` has seen.
  std::uint32_t end() const { return end_; }

  /// Takes the WQEs up to `end`, which the calling thread has just written. With no site they are only
  /// delayed, and not checked.
  void add(std::uint32_t end, CallSite* site);
  bool holds_any() const { return !held_.empty(); }
  /// The calling thread has polled in vain, or is about to block. True if any of its posts is still held.
  bool note_wait(bool blocks);
  /// Publishes the WQEs that are due, and returns when the next one may be.
  Instant release_due(Instant now);
  void release_all();
  /// Call this before the MR is deregistered. It publishes the WQEs that use the MR.
  void release_users_of(const MrRecord& mr);

  void complete(const abi::Cqe& cqe);
  void discard_all();
  /// The process is ending, and has left the queue as it is.
  void judge_at_exit() const;

 private:
  struct Send {
    std::uint32_t index = 0;
    PostedWork work;
    bool brings_data = false;
    bool is_signalled = false;
    /// The bytes at the time of the post, while the WQE is held.
    std::vector<std::byte> copy{};
    /// The WQE was still held when one of its MRs was deregistered.
    bool was_unsent = false;
  };

  /// The WQEs of one call, up to the first that is signalled.
  struct HeldPost {
    std::uint32_t end = 0;
    /// `--perturb` delays the post until then, whatever its thread does.
    Instant not_before;
    /// Null once the post waits for nothing but `not_before`.
    const CallSite* site = nullptr;
    ProgramThread thread;
    Instant posted_at;
    std::chrono::nanoseconds cpu_at_post{};
    std::optional<std::chrono::nanoseconds> cpu_when_asleep{};
    unsigned empty_polls = 0;
    bool is_signalled = false;
    /// See `HoldPolicy::take_single_turn`.
    bool goes_singly = false;
    /// Its thread has waited, and the post stayed behind an earlier one.
    bool was_passed_over = false;
  };

  bool is_ready() const { return sq_.ring.header().qp_state.load() == abi::QpState::kReadyToSend; }
  /// `last` is the newest WQE with a buffer among those up to `end`, or null.
  void hold(std::uint32_t end, const Send* last);
  /// True if the WQE has a buffer that is worth holding it for.
  bool track(std::uint32_t index, CallSite& site);
  bool follows_read_into_it(const PostedWork& work) const;
  /// Ends the post's wait for its thread, or returns when to look again.
  Instant look_at_thread(HeldPost& post, Instant now);
  void release_up_to(std::uint32_t end);
  void inspect(Send& send);
  void compare_with_copy(const Send& send);

  TrackedSq sq_;
  MrTable& mrs_;
  HoldPolicy& policy_;
  BufferCopies& copies_;
  std::optional<abi::Perturbation> perturbation_;
  std::deque<Send> sends_;
  /// How many of the newest `sends_` the device has not been shown.
  std::size_t unpublished_ = 0;
  /// The newest signalled WQE that has been published, until its completion is polled.
  std::optional<std::uint32_t> unpolled_;
  std::deque<HeldPost> held_;
  std::uint32_t end_ = 0;
};

}  // namespace rocemu::client::check
