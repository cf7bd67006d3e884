// Finds a peer's reads and writes of memory that has been freed or replaced under its MR.
//
// A program may lawfully free memory just after a peer has written to it, so seeing both proves nothing. The
// order must be certain: the library first sees that the memory is gone, and only then asks the device to
// note any DMA to it.
#pragma once

#include <map>
#include <mutex>

#include "emulator/client/check/mr_table.hpp"

namespace rocemu::client::check {

class RemoteWatch {
 public:
  explicit RemoteWatch(MrTable& mrs) : mrs_{mrs} {}

  bool is_empty() const { return by_start_.empty(); }
  /// Takes a new MR if peers can reach it.
  void add(const MrTable::Mr& mr);
  /// Call this while the MR is still registered.
  void remove(const MrRecord& mr);

  /// A WQE of this process names the rkey, which may be that of one of its own MRs.
  void look_at_target(std::uint32_t rkey, std::uint64_t address, std::uint64_t length);
  /// Looks at the first page of the next few MRs, in turn.
  void look_at_next(unsigned count);
  void note_freed(pages::AddressRange block);
  /// Asks the devices about the next few of the watched MRs, and reports what they have seen.
  void collect_next(std::size_t count);

  /// Unlike the other members, this needs no lock from its caller, and any free() may call it.
  bool has_mr_starting_in(pages::AddressRange block) const;

 private:
  struct Watch {
    MrTable::Mr mr;
    abi::Check check{};
    pages::AddressRange range;
  };

  void look_at(const MrTable::Mr& mr, pages::AddressRange range);
  void watch(const MrTable::Mr& mr, abi::Check check, pages::AddressRange range);
  static void collect(const Watch& watch);

  MrTable& mrs_;
  /// Changes to `by_start_` take this too. Nothing is freed under it, since free() would then wait for it.
  mutable std::mutex index_mutex_;
  std::map<std::pair<std::uintptr_t, const MrRecord*>, MrTable::Mr> by_start_;
  std::pair<std::uintptr_t, const MrRecord*> last_looked_at_{};
  std::map<const MrRecord*, Watch> watches_;
  const MrRecord* last_collected_ = nullptr;
};

}  // namespace rocemu::client::check
