// A tester's port in the real world, which must go on answering ARP while the tester waits for other things.
#pragma once

#include <chrono>
#include <deque>

#include "emulator/conformance/tester_port.hpp"

namespace rocemu::conformance {

class LivePort : public TesterPort {
 public:
  /// Serves the port until the descriptor is readable. Returns false once `limit` has passed in real time,
  /// and `patience` by the port's clock.
  bool await_readable(int descriptor, std::chrono::seconds limit, Time patience);
  std::optional<TimedFrame> receive(Time deadline) final;
  /// From now on, SIGINT and SIGTERM make every wait throw, so that the results so far are not lost.
  static void catch_interruptions();

 protected:
  static void check_interruption();
  /// Moves the frames that have arrived to `keep`.
  virtual void collect() = 0;
  /// Lets time pass, up to the deadline at most. It may return sooner for no reason.
  virtual void pass_time(Time deadline) = 0;
  void keep(Bytes frame);

 private:
  std::deque<TimedFrame> inbox_;
};

}  // namespace rocemu::conformance
