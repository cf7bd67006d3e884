// The daemon's end of a completion ring.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "emulator/abi/control.hpp"
#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/event_sink.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class CompletionQueue;

/// The CQs of one device whose events moderation is holding back.
struct HeldEvents {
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
  HeldEvents& held_events;
  Counters& counters;
};

class CompletionQueue : private CqSetup {
 public:
  explicit CompletionQueue(const CqSetup& setup) : CqSetup{setup} {}
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue& operator=(const CompletionQueue&) = delete;
  ~CompletionQueue() { stop_holding(); }

  using CqSetup::depth;

  void push(abi::Cqe cqe, bool solicited);
  /// The client polls the ring's index, so each store to that takes the line away from it. While one of these
  /// lives, completions are published together.
  class Batch {
   public:
    explicit Batch(CompletionQueue& cq) : cq_{cq} { cq_.is_batching_ = cq_.channel == abi::Handle::kNone; }
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    ~Batch() {
      if (std::exchange(cq_.is_batching_, false)) cq_.publish();
    }

   private:
    CompletionQueue& cq_;
  };

  /// An overrun CQ takes no more completions, and the QPs that use it must fail.
  bool has_overrun() const { return overrun_; }
  /// As if it had overrun.
  void break_on_purpose() {
    is_broken_on_purpose_ = !overrun_;
    overrun();
  }
  bool is_broken_on_purpose() const { return is_broken_on_purpose_; }

  /// Throws a refusal if the unpolled completions do not fit.
  void move_to(abi::CqRing new_ring, std::uint32_t new_depth);
  void moderate(abi::Moderation moderation) { moderation_ = moderation; }
  void raise_event();

 private:
  void publish() const { ring.header().produced.store(produced_, std::memory_order_release); }
  bool has_room();
  void overrun();
  void publish_and_notify(std::uint32_t index, bool solicited);
  void deliver_event();
  void notify_if_armed(std::uint32_t index, bool solicited);
  void stop_holding();

  std::uint32_t produced_ = 0;
  /// The client's index as last seen. Reading it costs a cache miss, so that waits until it matters.
  std::uint32_t consumed_ = 0;
  bool is_batching_ = false;
  bool overrun_ = false;
  bool is_broken_on_purpose_ = false;

  abi::Moderation moderation_;
  std::uint32_t held_completions_ = 0;
  std::optional<HeldEvents::Deadlines::iterator> held_until_;
};

}  // namespace rocemu::transport
