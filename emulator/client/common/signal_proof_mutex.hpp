// A mutex that blocks signals while it is held. On Linux a verb or an rdma_cm call is one system call, so
// programs make these calls from signal handlers.
#pragma once

#include <mutex>

namespace rocemu::client {

/// The holder gets no signals, so a handler can never wait for a lock that its own thread holds.
class SignalProofMutex {
 public:
  void lock();
  void unlock();

  /// Unblocks the signals that have no handler. A holder calls this while the daemon is slow or stopped, so
  /// that the program can still be killed.
  static void admit_unhandled_signals();

 private:
  std::mutex mutex_;
};

}  // namespace rocemu::client
