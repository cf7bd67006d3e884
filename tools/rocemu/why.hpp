// Prints the daemon's incidents as sentences, for `rocemu why` and `rocemu run`.
#pragma once

#include "emulator/os/json.hpp"

namespace rocemu::command {

/// Explains the failed QPs of this process's descendants, on standard error.
class FailurePrinter {
 public:
  /// Only the first few are printed.
  void print(const Json& incident);

 private:
  unsigned printed_ = 0;
};

}  // namespace rocemu::command
