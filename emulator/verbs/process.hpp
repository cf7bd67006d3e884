// The library's state for a whole process, and what a fork does to it.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "emulator/verbs/device_list.hpp"

namespace rocemu::verbs {

class Context;

struct Process {
  /// Made on first use, so a program that never calls a verb pays nothing. Never destroyed, since other
  /// threads and exit handlers may still be calling verbs.
  static Process& get();

  /// Held across a fork.
  std::mutex mutex;
  std::deque<Device> devices;
  std::set<Context*> contexts;
};

}  // namespace rocemu::verbs
