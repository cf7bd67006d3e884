// The daemon's end of a completion queue (CQ): it writes CQEs to the client's ring, and raises the CQ's
// events.
#pragma once

#include <boost/intrusive/list.hpp>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/event_sink.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class CompletionQueue;
class QueuePair;

/// A QP's entry in a CQ's list of the QPs that use it. The entry leaves the list when it is destroyed.
struct CqUser : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  QueuePair* qp = nullptr;
};

/// The CQs of one device that have overrun, and whose QPs the device has still to fail. A CQ overruns in the
/// middle of one QP's work, when that QP cannot be flushed.
using OverrunCqs = std::vector<CompletionQueue*>;

/// The CQs of one device whose events are being held back by `ibv_modify_cq` moderation.
struct ModerationTimers {
  using Deadlines = std::multimap<Time, CompletionQueue*>;

  Time next_deadline() const { return deadlines.empty() ? kNever : deadlines.begin()->first; }
  void release_due();

  Time now{};
  Deadlines deadlines;
};

struct CqSetup {
  abi::CqRing ring;
  std::uint32_t depth;
  abi::Handle handle;
  abi::Handle channel;
  bool has_timestamps;
  EventSink& events;
  ModerationTimers& moderation_timers;
  OverrunCqs& overrun_cqs;
  Counters& counters;
};

class CompletionQueue : private CqSetup {
 public:
  explicit CompletionQueue(const CqSetup& setup) : CqSetup{setup} {}
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue& operator=(const CompletionQueue&) = delete;
  ~CompletionQueue();

  using CqSetup::depth;
  using Users = boost::intrusive::list<CqUser, boost::intrusive::constant_time_size<false>>;

  void add_user(CqUser& user) { users_.push_back(user); }
  /// XRC_RECV QPs are not listed. They use an SRQ's CQ for one message, and check it after each packet.
  const Users& users() const { return users_; }

  void push(abi::Cqe cqe, bool solicited);
  /// The client polls the ring's index, so each store to that takes the cache line away from it. While a
  /// `Batch` lives, CQEs are published together.
  class Batch {
   public:
    explicit Batch(CompletionQueue& cq) : cq_{cq}, first_{cq.produced_} {
      cq_.is_batching_ = cq_.channel == abi::Handle::kNone;
    }
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    ~Batch() {
      if (std::exchange(cq_.is_batching_, false) && cq_.produced_ != first_) cq_.publish();
    }

   private:
    CompletionQueue& cq_;
    std::uint32_t first_;
  };

  /// Whether that many more CQEs fit.
  bool has_room(std::uint32_t count = 1);
  /// An overrun CQ takes no more CQEs, and the QPs that use it must fail.
  bool has_overrun() const { return overrun_; }
  /// Fails the CQ as if it had overrun.
  void break_on_purpose() {
    is_broken_on_purpose_ = !overrun_;
    overrun();
  }
  bool is_broken_on_purpose() const { return is_broken_on_purpose_; }

  /// Resizes the CQ. Throws `ErrnoError` if the unpolled CQEs do not fit.
  void move_to(abi::CqRing new_ring, std::uint32_t new_depth);
  void moderate(abi::Moderation moderation) { moderation_ = moderation; }
  void raise_event();

 private:
  void publish() const {
    ring.header().produced.store(produced_, std::memory_order_release);
    events.note_cqe();
  }
  void overrun();
  void publish_and_notify(std::uint32_t index, bool solicited);
  void deliver_event();
  void notify_if_armed(std::uint32_t index, bool solicited);
  void stop_holding();

  Users users_;
  std::uint32_t produced_ = 0;
  /// The client's index as last seen. Reading it costs a cache miss, so that waits until it matters.
  std::uint32_t consumed_ = 0;
  bool is_batching_ = false;
  bool overrun_ = false;
  bool is_broken_on_purpose_ = false;

  abi::Moderation moderation_;
  std::uint32_t held_cqes_ = 0;
  std::optional<ModerationTimers::Deadlines::iterator> held_until_;
};

}  // namespace rocemu::transport
