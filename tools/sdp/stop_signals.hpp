// Turns SIGINT, SIGTERM and SIGHUP into a readable descriptor, so that the program can abort its stream.
#pragma once

#include <csignal>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::clients::sdp {

class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  /// From then on a signal ends the program at once again.
  ~StopSignals();

  int descriptor() const { return descriptor_.get(); }
  /// The name of the signal that has made the descriptor readable.
  std::string take() const;

 private:
  sigset_t mask_before_{};
  os::UniqueFd descriptor_;
};

}  // namespace rocemu::clients::sdp
