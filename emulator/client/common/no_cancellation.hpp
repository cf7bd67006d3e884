// Holds off pthread cancellation for the length of a scope.
#pragma once

#include <pthread.h>

namespace rocemu::client {

/// A thread that is cancelled between a request and its reply would leave the socket out of step.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace rocemu::client
