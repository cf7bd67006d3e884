// On Linux a verb or an rdma_cm call is one system call, so programs make them from signal handlers.
#pragma once

#include <mutex>

namespace rocemu::client {

/// Its holder gets no signals, so no handler can wait for a lock that its own thread has.
class SignalProofMutex {
 public:
  void lock();
  void unlock();

  /// For a holder whose daemon is slow, or stopped. Signals that have no handler come through again, so
  /// that the program can still be ended.
  static void admit_unhandled_signals();

 private:
  std::mutex mutex_;
};

}  // namespace rocemu::client
