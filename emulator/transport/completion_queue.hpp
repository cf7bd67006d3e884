// The daemon's end of a completion ring.
#pragma once

#include <map>
#include <optional>

#include "emulator/abi/control.hpp"
#include "emulator/transport/counters.hpp"
#include "emulator/transport/event_sink.hpp"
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
  abi::CompletionRing ring;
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

  void push(abi::Completion completion, bool solicited);
  /// An overrun CQ takes no more completions, and the QPs that use it must fail.
  bool has_overrun() const { return overrun_; }
  /// As if it had overrun.
  void break_on_purpose() {
    is_broken_on_purpose_ = !overrun_;
    overrun();
  }
  bool is_broken_on_purpose() const { return is_broken_on_purpose_; }

  /// Throws a refusal if the unpolled completions do not fit.
  void move_to(abi::CompletionRing new_ring, std::uint32_t new_depth);
  void moderate(abi::Moderation moderation) { moderation_ = moderation; }
  void raise_event();

 private:
  bool has_room();
  void overrun();
  void notify_if_armed(std::uint32_t index, bool solicited);
  void stop_holding();

  std::uint32_t produced_ = 0;
  /// The client's index as last seen. Reading it costs a cache miss, so that waits until it matters.
  std::uint32_t consumed_ = 0;
  bool overrun_ = false;
  bool is_broken_on_purpose_ = false;

  abi::Moderation moderation_;
  std::uint32_t held_completions_ = 0;
  std::optional<HeldEvents::Deadlines::iterator> held_until_;
};

}  // namespace rocemu::transport
