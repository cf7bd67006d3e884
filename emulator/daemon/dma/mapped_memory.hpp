// DMA by plain copies, through the daemon's own mapping of a client's pages. This is the fastest kind.
#pragma once

#include "emulator/abi/control.hpp"
#include "emulator/daemon/dma/process_memory.hpp"
#include "emulator/daemon/engine/blocking_calls.hpp"

namespace rocemu::daemon {

/// Limits how much of the daemon's address space, and how many of the kernel's 65,000 or so mappings,
/// clients' MRs may take.
struct MappingBudget {
  static MappingBudget for_daemon();
  /// Returns a share of this budget, so that one client leaves some for the others.
  MappingBudget for_client();

  bool has_room(std::uint64_t size) const;
  void take(std::uint64_t size);
  void give_back(std::uint64_t size);

  MappingBudget* parent = nullptr;
  std::uint64_t most_mappings = 0;
  std::uint64_t most_bytes = 0;
  std::uint64_t mappings = 0;
  std::uint64_t bytes = 0;
};

/// One address range is reached through the mapping, and all other addresses through `ProcessMemory`. A
/// client can truncate its file under the mapping. The copy then raises SIGBUS, which is caught, and the
/// mapping is never used again.
class MappedMemory final : public memory::AddressSpace {
 public:
  /// Throws `ErrnoError` or `std::system_error`.
  MappedMemory(ProcessMemory& fallback, MappingBudget& budget, const abi::MapMr& request,
               const os::UniqueFd& file, BlockingCalls& workers, const ClientIdentity& owner);
  MappedMemory(const MappedMemory&) = delete;
  MappedMemory& operator=(const MappedMemory&) = delete;
  ~MappedMemory() override;

  std::size_t gather(std::span<const memory::DmaRead> ops) override;
  std::size_t scatter(std::span<const memory::DmaWrite> ops) override;
  bool is_gone() const override { return fallback_.is_gone(); }

 private:
  template <typename Piece>
  bool covers(const memory::DmaOp<Piece>& op) const;
  /// Runs the leading operations that the mapping covers, and returns their number.
  template <typename Piece>
  std::size_t copy_covered(std::span<const memory::DmaOp<Piece>> ops);
  template <typename Piece, typename Fallback>
  std::size_t run_all(std::span<const memory::DmaOp<Piece>> ops, Fallback fallback);

  ProcessMemory& fallback_;
  MappingBudget& budget_;
  std::uint64_t address_;
  std::uint64_t length_;
  bool is_writable_;
  /// Owns the mapping. Unmapping can be slow, so it happens off the engine's thread.
  std::shared_ptr<const void> pages_;
  /// Where `address_` lies in the mapping. It is null after a SIGBUS.
  std::byte* start_ = nullptr;
};

}  // namespace rocemu::daemon
