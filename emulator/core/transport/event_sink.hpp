// How QPs and CQs reach the program that owns them, for events and for the reasons of failures.
#pragma once

#include <string_view>
#include <utility>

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
  /// Whether the program has exited, was killed, or has closed the device. Errors after that are no failures.
  /// Finding out can take a system call.
  virtual bool has_departed() const { return false; }
  /// The time for a CQE. The engine's own clock would not do, since it pauses and clients cannot read it.
  virtual std::uint64_t timestamp() const { return 0; }

  void note_cqe() { has_new_cqes_ = true; }
  /// Whether a CQE has been written for the program since the last call.
  bool take_new_cqes() { return std::exchange(has_new_cqes_, false); }

 private:
  bool has_new_cqes_ = false;
};

}  // namespace rocemu::transport
