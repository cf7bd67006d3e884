// The messages that wait to leave QP 1.
#pragma once

#include <deque>

#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "wire/mad.hpp"

namespace rocemu::cm {

/// The counter of a message's kind, in the run of counters that `first` starts.
transport::Counter counter_for(const wire::Mad& mad, transport::Counter first);

class Outbox {
 public:
  explicit Outbox(transport::Counters& counters) : counters_{counters} {}

  /// A full outbox loses the message, as the wire might.
  void post(const wire::Route& route, const wire::Mad& mad);
  bool empty() const { return waiting_.empty(); }
  void transmit(transport::FrameBatch& batch);

 private:
  transport::Counters& counters_;
  std::deque<std::pair<wire::Route, wire::Mad>> waiting_;
  wire::Psn next_psn_;
};

}  // namespace rocemu::cm
