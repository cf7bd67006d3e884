#include "tools/sdp/stop_signals.hpp"

#include <sys/signalfd.h>

#include <cstring>

namespace rocemu::clients::sdp {

StopSignals::StopSignals() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Blocking would bring back a signal that is meant to be ignored, as under nohup.
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  descriptor_ = os::UniqueFd{os::checked(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd")};
  pthread_sigmask(SIG_BLOCK, &signals, &mask_before_);
}

StopSignals::~StopSignals() { pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr); }

std::string StopSignals::take() const {
  signalfd_siginfo signal{};
  os::checked(read(descriptor(), &signal, sizeof signal), "cannot read a signal");
  return std::string{"SIG"} + sigabbrev_np(static_cast<int>(signal.ssi_signo));
}

}  // namespace rocemu::clients::sdp
