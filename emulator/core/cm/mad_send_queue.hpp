// The MADs that wait to be sent from QP 1.
#pragma once

#include <deque>

#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "wire/mad.hpp"

namespace rocemu::cm {

/// The counter for a MAD's kind of message. `first` is the REQ's counter, among those for sent or for
/// received MADs.
transport::Counter counter_for(const wire::Mad& mad, transport::Counter first);

class MadSendQueue {
 public:
  explicit MadSendQueue(transport::Counters& counters) : counters_{counters} {}

  /// A full queue drops the MAD, and the CM's retries make up for it.
  void post(const wire::Route& route, const wire::Mad& mad);
  bool empty() const { return queue_.empty(); }
  void transmit(transport::FrameBatch& batch);

 private:
  transport::Counters& counters_;
  std::deque<std::pair<wire::Route, wire::Mad>> queue_;
  wire::Psn next_psn_;
};

}  // namespace rocemu::cm
