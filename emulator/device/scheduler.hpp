// Which QP transmits next, and whose timer is due. Idle QPs are in neither structure, and joining one
// allocates nothing.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

#include "emulator/transport/queue_pair.hpp"

namespace rocemu::device {

/// A QP with the links that the scheduler needs. It leaves the scheduler when it is destroyed.
class ScheduledQp : public transport::QueuePair {
 public:
  using QueuePair::QueuePair;

 private:
  friend class Scheduler;
  using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;

  boost::intrusive::list_member_hook<AutoUnlink> acknowledging_link_;
  boost::intrusive::list_member_hook<AutoUnlink> ready_link_;
  boost::intrusive::set_member_hook<AutoUnlink> timer_link_;
  /// Never later than the QP's deadline. Progress postpones deadlines all the time, so the timer is
  /// left where it is, and only moved when it comes up.
  Time wake_at_ = kNever;
  /// The port in whose lists it is, if it is in any.
  std::uint8_t listed_port_ = abi::kFirstPort;
};

class Scheduler {
 public:
  /// Something has happened to the QP, so it may have packets to send or a new deadline.
  void activate(ScheduledQp& qp);

  bool has_ready_qps(std::uint8_t port) const { return !lists_[port - abi::kFirstPort].ready.empty(); }
  /// Acknowledgements go first, since they are small and a peer's timer waits on them. Then the QPs
  /// take turns, each for as much of a batch as it can use.
  void transmit(std::uint8_t port, transport::FrameBatch& batch, Time now);

  /// No timer is due before this.
  Time next_deadline() const { return timers_.empty() ? kNever : timers_.begin()->wake_at_; }
  void expire(Time now);

 private:
  struct WakesEarlier {
    bool operator()(const ScheduledQp& a, const ScheduledQp& b) const { return a.wake_at_ < b.wake_at_; }
  };

  template <auto Link>
  using HookAt =
      boost::intrusive::member_hook<ScheduledQp,
                                    std::remove_cvref_t<decltype(std::declval<ScheduledQp>().*Link)>, Link>;
  using NoSize = boost::intrusive::constant_time_size<false>;

  void watch_deadline(ScheduledQp& qp);

  struct Lists {
    boost::intrusive::list<ScheduledQp, HookAt<&ScheduledQp::acknowledging_link_>, NoSize> acknowledging;
    boost::intrusive::list<ScheduledQp, HookAt<&ScheduledQp::ready_link_>, NoSize> ready;
  };

  /// By port.
  std::array<Lists, abi::kMaxPorts> lists_;
  boost::intrusive::multiset<ScheduledQp, HookAt<&ScheduledQp::timer_link_>, NoSize,
                             boost::intrusive::compare<WakesEarlier>>
      timers_;
};

}  // namespace rocemu::device
