// DPDK's environment, started so that it needs no privilege and leaves nothing behind.
#pragma once

#include <cstddef>
#include <string_view>

namespace rocemu::dpdk {

/// One in a process, made on the engine's thread. It touches no PCI device and takes no hugepage.
class Eal {
 public:
  /// Throws if DPDK does not start.
  explicit Eal(std::size_t memory_bytes);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();
};

/// Throws with the reason for the DPDK call that has just failed.
[[noreturn]] void throw_last_error(std::string_view what);

}  // namespace rocemu::dpdk
