// DPDK's environment. It needs no privilege, makes no files, and touches no PCI device unless one is named.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rocemu::dpdk {

/// A process can create only one `Eal` in its life. DPDK starts threads, so signals must be blocked first.
class Eal {
 public:
  struct Settings {
    /// The memory that the ports need.
    std::size_t memory_bytes = 0;
    /// Hugepages are used only if enough are free.
    bool wants_hugepages = false;
    std::optional<std::string> pci_device{};
    std::vector<std::string> more_arguments{};
  };

  explicit Eal(const Settings& settings);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();

  // Both return a port's id, or throw with the cause.
  std::uint16_t add_virtual_device(const std::string& specification) const;
  std::uint16_t pci_port() const;

 private:
  /// Names what the machine lacks, where DPDK would give only an error number.
  [[noreturn]] void throw_pci_error() const;

  std::optional<std::string> pci_device_;
  std::size_t megabytes_;
  bool has_hugepages_;
  mutable bool has_had_memif_ = false;
};

/// The exception's message has what DPDK has logged about the failure, or else DPDK's errno.
[[noreturn]] void throw_last_error(std::string_view what);

}  // namespace rocemu::dpdk
