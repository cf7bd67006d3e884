// Signals as something to wait for, beside other descriptors.
#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <span>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::os {

/// Blocks the signals for good, in this thread and those that it starts. Their dispositions stay as
/// they are, so a child that restores the mask has exactly what this process was given.
class SignalQueue {
 public:
  explicit SignalQueue(std::span<const int> signals) {
    sigset_t set{};
    sigemptyset(&set);
    for (const int signal : signals) sigaddset(&set, signal);
    pthread_sigmask(SIG_BLOCK, &set, &previous_mask_);
    descriptor_ = UniqueFd{checked(signalfd(-1, &set, SFD_CLOEXEC), "cannot open a signalfd")};
  }

  const UniqueFd& descriptor() const { return descriptor_; }
  const sigset_t& previous_mask() const { return previous_mask_; }

  /// Waits for the next signal.
  signalfd_siginfo take() const {
    signalfd_siginfo info{};
    while (read(descriptor_.get(), &info, sizeof info) < 0) {
      if (errno != EINTR) throw_errno("cannot read a signal");
    }
    return info;
  }

 private:
  sigset_t previous_mask_{};
  UniqueFd descriptor_;
};

}  // namespace rocemu::os
