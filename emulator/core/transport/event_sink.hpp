// How the transports tell a client what no completion can.
#pragma once

#include <string_view>

#include "emulator/abi/event.hpp"
#include "wire/psn.hpp"

namespace rocemu::transport {

class EventSink {
 public:
  virtual ~EventSink() = default;

  /// `channel` is a completion channel, or `kNone` for an asynchronous event.
  virtual void deliver(abi::Handle channel, abi::Event event) = 0;
  /// A QP entered the error state without being asked to. `reason` is empty if its program has departed.
  virtual void explain_failure(wire::Qpn qpn, std::string_view reason) = 0;
  /// The program has exited, was killed, or has closed the device. What its QPs then meet is no failure.
  /// Finding out can take a system call.
  virtual bool has_departed() const { return false; }
  /// For a completion. The engine's own time would not do, as it pauses and clients cannot read it.
  virtual std::uint64_t timestamp() const { return 0; }
};

}  // namespace rocemu::transport
