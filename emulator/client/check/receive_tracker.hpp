// Follows the receives of one RQ or SRQ from their post to their completion.
#pragma once

#include <map>
#include <unordered_map>

#include "emulator/abi/ring.hpp"
#include "emulator/client/check/memory_checks.hpp"

namespace rocemu::client::check {

/// The buffers of the receives in flight on all queues. One that overlaps another is reported and left out.
class ReceivesInFlight {
 public:
  void add(const PostedWork& receive, const std::string& queue);
  void remove(const PostedWork& receive);

 private:
  struct Entry {
    std::uintptr_t end = 0;
    const PostedWork* receive = nullptr;
  };

  std::map<std::uintptr_t, Entry> by_start_;
};

class ReceiveTracker {
 public:
  /// `state` is that of the queue's QP, or null for an SRQ.
  ReceiveTracker(QueueIdentity queue, const std::atomic<abi::QpState>* state, MrTable& mrs,
                 ReceivesInFlight& in_flight)
      : queue_{std::move(queue)}, state_{state}, mrs_{mrs}, in_flight_{in_flight} {}
  ReceiveTracker(const ReceiveTracker&) = delete;
  ReceiveTracker& operator=(const ReceiveTracker&) = delete;
  ~ReceiveTracker() { discard_all(); }

  const CheckedDevice& device() const { return queue_.device; }

  void add(std::uint32_t tag, std::uint64_t wr_id, std::span<const abi::Sge> sges, CallSite& site);
  void complete(const abi::Cqe& cqe);
  /// For the receives of a QP that is reset or destroyed.
  void discard(std::uint32_t tag);
  void discard_all();
  /// The process is ending, and has left the queue as it is.
  void judge_at_exit() const;

 private:
  bool is_stopped() const { return state_ != nullptr && state_->load() == abi::QpState::kError; }

  QueueIdentity queue_;
  const std::atomic<abi::QpState>* state_;
  MrTable& mrs_;
  ReceivesInFlight& in_flight_;
  std::unordered_map<std::uint32_t, PostedWork> by_tag_;
};

}  // namespace rocemu::client::check
