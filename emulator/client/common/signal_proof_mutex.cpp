#include "emulator/client/common/signal_proof_mutex.hpp"

#include <csignal>

namespace rocemu::client {
namespace {

constinit thread_local unsigned locks_held = 0;
constinit thread_local sigset_t programs_mask{};

}  // namespace

void SignalProofMutex::lock() {
  if (locks_held == 0) {
    sigset_t all{};
    sigfillset(&all);
    // A synchronous fault cannot be deferred, and sanitizers and debuggers rely on these signals.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&all, fault);
    // The thread sanitizer may run a deferred handler as this call returns. If that handler locks too, it
    // overwrites `programs_mask`, so the mask is stored only afterwards.
    sigset_t previous{};
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    programs_mask = previous;
  }
  ++locks_held;
  mutex_.lock();
}

void SignalProofMutex::unlock() {
  mutex_.unlock();
  if (--locks_held == 0) pthread_sigmask(SIG_SETMASK, &programs_mask, nullptr);
}

void SignalProofMutex::admit_unhandled_signals() {
  sigset_t unhandled{};
  sigemptyset(&unhandled);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    if (sigismember(&programs_mask, number) == 0 && sigaction(number, nullptr, &action) == 0 &&
        action.sa_handler == SIG_DFL)
      sigaddset(&unhandled, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &unhandled, nullptr);
}

}  // namespace rocemu::client
