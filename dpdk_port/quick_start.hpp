// Keeps DPDK's start from doing what only a NIC needs.
#pragma once

namespace rocemu::dpdk {

/// `rte_eal_init` loads every installed driver, and sleeps for 100 ms to time the CPU's cycle counter. That
/// is most of the time that `rocemu run` takes, the built-in switch uses neither, and DPDK has no option
/// against them. So the program has its own `readdir` and `nanosleep`, which DPDK calls. They cut both short
/// on a thread that holds one of these objects, and otherwise do what the C library's do.
class QuickStart {
 public:
  QuickStart();
  QuickStart(const QuickStart&) = delete;
  QuickStart& operator=(const QuickStart&) = delete;
  ~QuickStart();
};

}  // namespace rocemu::dpdk
