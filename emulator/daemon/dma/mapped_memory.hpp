// The fastest way to a client's memory: the daemon maps the same pages.
#pragma once

#include "emulator/abi/control.hpp"
#include "emulator/daemon/dma/process_memory.hpp"
#include "emulator/daemon/engine/blocking_calls.hpp"

namespace rocemu::daemon {

/// What mappings may take of the daemon's address space. The kernel allows it some 65,000 in all.
struct MappingBudget {
  static MappingBudget for_daemon();
  /// A part of this one, so that one client leaves some for the others.
  MappingBudget for_client();

  bool has_room(std::uint64_t size) const;
  void take(std::uint64_t size);
  void give_back(std::uint64_t size);

  MappingBudget* whole = nullptr;
  std::uint64_t most_mappings = 0;
  std::uint64_t most_bytes = 0;
  std::uint64_t mappings = 0;
  std::uint64_t bytes = 0;
};

/// One range is reached by plain copies, and all else as usual. A client can cut its file short under the
/// mapping. The copy then faults, which is caught, and the mapping is never used again.
class MappedMemory final : public memory::AddressSpace {
 public:
  /// Throws a refusal, or the system's error.
  MappedMemory(ProcessMemory& usual, MappingBudget& budget, const abi::MapMr& request,
               const os::UniqueFd& file, BlockingCalls& workers, const ClientIdentity& owner);
  MappedMemory(const MappedMemory&) = delete;
  MappedMemory& operator=(const MappedMemory&) = delete;
  ~MappedMemory() override;

  std::size_t gather(std::span<const memory::DmaRead> moves) override;
  std::size_t scatter(std::span<const memory::DmaWrite> moves) override;
  bool is_gone() const override { return usual_.is_gone(); }

 private:
  template <typename Piece>
  bool covers(const memory::DmaOp<Piece>& move) const;
  /// Returns how many of the moves, from the first, it has made.
  template <typename Piece>
  std::size_t copy_covered(std::span<const memory::DmaOp<Piece>> moves);
  template <typename Piece, typename Usual>
  std::size_t move_all(std::span<const memory::DmaOp<Piece>> moves, Usual usual);

  ProcessMemory& usual_;
  MappingBudget& budget_;
  std::uint64_t address_;
  std::uint64_t length_;
  bool is_writable_;
  /// A worker unmaps them.
  std::shared_ptr<const void> pages_;
  /// Where `address_` is among those.
  std::byte* start_ = nullptr;
};

}  // namespace rocemu::daemon
