// The daemon's end of a completion ring.
#pragma once

#include "emulator/abi/ring.hpp"
#include "emulator/transport/counters.hpp"
#include "emulator/transport/event_sink.hpp"

namespace rocemu::transport {

class CompletionQueue {
 public:
  CompletionQueue(abi::CompletionRing ring, abi::Handle handle, abi::Handle channel, EventSink& events,
                  Counters& counters)
      : ring_{ring}, handle_{handle}, channel_{channel}, events_{events}, counters_{counters} {}

  void push(const abi::Completion& completion, bool solicited);

  /// An overrun CQ takes no more completions, and the QPs that use it must fail.
  bool has_overrun() const { return overrun_; }

 private:
  bool has_room();
  void notify_if_armed(std::uint32_t index, bool solicited);

  abi::CompletionRing ring_;
  abi::Handle handle_;
  abi::Handle channel_;
  EventSink& events_;
  Counters& counters_;
  std::uint32_t produced_ = 0;
  /// The client's index as last seen. Reading it costs a cache miss, so that waits until it matters.
  std::uint32_t consumed_ = 0;
  bool overrun_ = false;
};

}  // namespace rocemu::transport
