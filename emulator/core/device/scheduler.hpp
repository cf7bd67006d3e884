// Decides which QP transmits next, and whose timer is due. An idle QP is in none of the scheduler's lists,
// and joining a list allocates nothing.
#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "emulator/core/device/port_window.hpp"
#include "emulator/core/transport/queue_pair.hpp"

namespace rocemu::device {

/// Bounds one turn when very many QPs become ready or time out together. The rest follow in the next.
inline constexpr unsigned kMaxVisitsPerTurn = 256;

/// A QP with the links that the scheduler needs. It leaves the scheduler when it is destroyed.
class ScheduledQp : public transport::QueuePair {
 public:
  using QueuePair::QueuePair;

 private:
  friend class Scheduler;
  using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;

  boost::intrusive::list_member_hook<AutoUnlink> acknowledging_link_;
  boost::intrusive::list_member_hook<AutoUnlink> ready_link_;
  boost::intrusive::list_member_hook<AutoUnlink> window_link_;
  boost::intrusive::set_member_hook<AutoUnlink> paced_link_;
  boost::intrusive::set_member_hook<AutoUnlink> timer_link_;
  PortWindow::Share share_;
  /// When the QP joined the ready list, and its port's count of turns at that time.
  Time ready_since_{};
  std::uint64_t ready_since_turn_ = 0;
  /// When the QP's rate limit lets it send again, if that limit holds it back.
  Time resume_at_ = kNever;
  /// Never later than the QP's deadline. Progress postpones deadlines all the time, so the timer is
  /// left where it is, and only moved when it comes up.
  Time wake_at_ = kNever;
  /// The port whose lists hold the QP, if any list does.
  std::uint8_t listed_port_ = abi::kFirstPort;
};

class Scheduler {
 public:
  /// Sets the size of the port's window, which is possible only before the port's first QP.
  void limit_port(std::uint8_t port, std::uint64_t window) { lists_of(port).window = PortWindow{window}; }

  /// Something has happened to the QP, so it may have packets to send or a new deadline.
  void activate(ScheduledQp& qp);

  bool has_ready_qps(std::uint8_t port) const {
    const Lists& lists = lists_[port - abi::kFirstPort];
    return !lists.ready.empty() || lists.admits_waiting_qp();
  }
  /// Acknowledgements go first, since they are small and a peer's timer waits on them. Then the QPs
  /// take turns, each for as much of a batch as it can use.
  void transmit(std::uint8_t port, transport::FrameBatch& batch, Time now);

  /// Nothing is due before this.
  Time next_deadline() const;
  /// Gives a turn to the QPs that their rates have held back. Returns true if there were any.
  bool resume(Time now);
  void reopen_windows(Time now);
  /// Returns the next QP whose deadline has come, if a bounded search finds one. Its timer is not watched
  /// until the caller passes it to `expire` or `watch_again`.
  ScheduledQp* take_expired(Time now);
  void expire(ScheduledQp& qp);
  void watch_again(ScheduledQp& qp);

 private:
  template <auto When>
  struct Earlier {
    bool operator()(const ScheduledQp& a, const ScheduledQp& b) const { return a.*When < b.*When; }
  };

  template <auto Link>
  using HookAt =
      boost::intrusive::member_hook<ScheduledQp,
                                    std::remove_cvref_t<decltype(std::declval<ScheduledQp>().*Link)>, Link>;
  using NoSize = boost::intrusive::constant_time_size<false>;

  template <auto Link, auto When>
  using TimerSet =
      boost::intrusive::multiset<ScheduledQp, HookAt<Link>, NoSize, boost::intrusive::compare<Earlier<When>>>;

  Time next_timer() const { return timers_.empty() ? kNever : timers_.begin()->wake_at_; }
  Time next_resumption() const { return paced_.empty() ? kNever : paced_.begin()->resume_at_; }

  struct Lists {
    boost::intrusive::list<ScheduledQp, HookAt<&ScheduledQp::acknowledging_link_>, NoSize> acknowledging;
    boost::intrusive::list<ScheduledQp, HookAt<&ScheduledQp::ready_link_>, NoSize> ready;
    /// The QPs with new requests for which the port's window has had no room.
    boost::intrusive::list<ScheduledQp, HookAt<&ScheduledQp::window_link_>, NoSize> waiting;
    PortWindow window;
    /// How many turns have sent a packet.
    std::uint64_t turns = 0;

    bool admits_waiting_qp() const { return !waiting.empty() && window.has_room(); }
  };

  Lists& lists_of(std::uint8_t port) { return lists_[port - abi::kFirstPort]; }
  void make_ready(Lists& lists, ScheduledQp& qp) const;
  void give_turn(Lists& lists, ScheduledQp& qp, transport::FrameBatch& batch, bool has_new_requests);
  void watch_pace(ScheduledQp& qp);
  void watch_deadline(ScheduledQp& qp);

  /// The last time that the scheduler has been given.
  Time now_{};
  /// One set of lists for each port.
  std::array<Lists, abi::kMaxPorts> lists_;
  TimerSet<&ScheduledQp::timer_link_, &ScheduledQp::wake_at_> timers_;
  TimerSet<&ScheduledQp::paced_link_, &ScheduledQp::resume_at_> paced_;
};

}  // namespace rocemu::device
