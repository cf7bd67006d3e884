// What every report is given, and what its steps cost.
#pragma once

#include <sys/types.h>

#include <cstddef>

#include "emulator/abi/control.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/engine/incremental_task.hpp"

namespace rocemu::daemon {

struct ReportQuery {
  abi::Report request;
  /// The user who asks. Other users' objects are left out, unless this one is an operator.
  uid_t viewer = 0;
  const ControlServices& services;
  /// Only for the status. Measuring it walks all the heap's free blocks, so a helper thread has done that.
  std::size_t heap_bytes = 0;
};

/// Looking at an object, and writing nothing or next to nothing.
inline constexpr Cost kCostOfVisit = 1;
/// Writing a JSON object of a few fields.
inline constexpr Cost kCostOfLine = 4;
/// Writing a large JSON object, such as a QP's context.
inline constexpr Cost kCostOfRecord = 64;

}  // namespace rocemu::daemon
