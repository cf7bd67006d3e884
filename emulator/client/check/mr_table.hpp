// The MRs of this process by key, with what has become of their memory.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/client/check/checked_device.hpp"
#include "emulator/client/check/page_marks.hpp"
#include "emulator/client/common/call_site.hpp"

namespace rocemu::client::check {

/// Posted work keeps the record of an MR that has been deregistered.
struct MrRecord {
  /// The memory behind an SGE or a RETH. Nothing if that is not inside the MR, which the device reports.
  std::optional<pages::AddressRange> locate(std::uint64_t address, std::uint64_t length) const;
  /// As in "MR 0x743372b (4096 bytes at 0x7f0c2a400000) on rocemu0".
  std::string name() const;
  /// Nothing tells the library when a peer has written, so for Valgrind all such memory counts as
  /// initialised.
  bool can_be_written_by_peers() const {
    return !(access & abi::Flags{abi::Access::kRemoteWrite, abi::Access::kRemoteAtomic, abi::Access::kBind})
                .empty();
  }

  CheckedDevice& device;
  std::string device_name;
  abi::Handle handle{};
  std::uint32_t key = 0;
  abi::Flags<abi::Access> access;
  pages::AddressRange memory;
  std::uint64_t iova = 0;
  CallSite& registered_at;
  /// Hardware would pin its pages. It does not for an on-demand MR, a dma-buf or device memory.
  bool is_pinned = false;
  bool is_marked = false;
  /// The first mapping, if it is shared. Mapping the same part of that file there again replaces no page.
  std::optional<pages::Vma> shared_mapping{};
  /// Pages that are known to be gone, although a newer MR may have marked their addresses since.
  std::vector<pages::AddressRange> lost_pages{};

  /// A post that uses lost or freed memory has been reported, so the DMA that follows need not be.
  bool has_reported_use = false;

  CallSite* deregistered_at = nullptr;
  /// How many posts the process had made by then.
  std::uint64_t deregistered_after_post = 0;
};

class MrTable {
 public:
  using Mr = std::shared_ptr<MrRecord>;

  /// Throws ENOMEM if RLIMIT_MEMLOCK has no room for the MR. `replaced` is null, except for `ibv_rereg_mr`.
  void admit(const abi::RegisterMr& request, const MrRecord* replaced) const;
  Mr add(CheckedDevice& device, abi::CreatedKey created, const abi::RegisterMr& request, CallSite& site);
  /// With a site, the key is remembered for a while, so that a later use of it can be reported.
  void remove(Mr mr, CallSite* site);
  /// Forgets all the device's keys, and returns the MRs that were still registered.
  std::vector<Mr> remove_all(const CheckedDevice& device);

  /// Null for a key that this context has never had. The MR may have been deregistered.
  Mr find(const CheckedDevice& device, std::uint32_t key) const;
  /// The MRs that have the key on any device.
  std::vector<Mr> find_anywhere(std::uint32_t key) const;

  /// The first pages of the range that are no longer those that were registered.
  std::optional<pages::AddressRange> first_lost(MrRecord& mr, pages::AddressRange range);
  /// Runs an mlock() or munlock() of the program's own, which would add marks or take them away.
  void change_page_locks(pages::AddressRange range, const std::function<void()>& change);
  /// A cached MR outlives free() and malloc(), after which Valgrind takes its bytes for uninitialised again.
  void mark_reallocated_targets() const;

  /// Counts the posts of the whole process, to tell which came after a deregistration.
  std::uint64_t count_post() { return ++posts_; }

 private:
  void note_lost_pages(pages::AddressRange range);
  void mark_pages(MrRecord& mr);
  void erase(const Mr& mr);

  std::unordered_multimap<std::uint32_t, Mr> by_key_;
  std::deque<Mr> deregistered_;
  PageMarks marks_;
  std::uint64_t pinned_bytes_ = 0;
  std::uint64_t posts_ = 0;
};

}  // namespace rocemu::client::check
