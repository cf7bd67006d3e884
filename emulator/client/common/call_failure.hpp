// How a verb fails.
#pragma once

#include <pthread.h>

#include <string_view>

namespace rocemu::verbs {

/// Logs why a verb failed, sets errno, and returns it.
int refuse(std::string_view verb, int error, std::string_view reason);

/// For what healthy programs try only to learn whether the device has it. Logs at the debug level.
int decline_probe(std::string_view verb, int error, std::string_view reason);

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

}  // namespace rocemu::verbs
