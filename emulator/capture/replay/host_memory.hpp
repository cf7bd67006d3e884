// A model of the responders' memory, as the capture's writes have left it, for checking reads and atomics. A
// byte counts as known only while nothing on the wire leaves its value in doubt.
#pragma once

#include <deque>
#include <unordered_map>
#include <utility>

#include "emulator/capture/analysis/flow.hpp"
#include "emulator/core/memory/address_space.hpp"

namespace rocemu::replay {

using analysis::Flow;
using analysis::PsnPosition;

/// One request's use of its responder's memory.
struct MemoryAccess {
  const Flow* flow = nullptr;
  PsnPosition position = 0;
  std::uint64_t frame = 0;
  std::uint32_t rkey = 0;
  /// For a write: whether the capture shows its data, and it is sure to land.
  bool is_known = false;
};

struct Contradiction {
  std::uint64_t address = 0;
  std::byte written{};
  std::byte read{};
  /// The last write to that page.
  std::uint64_t write_frame = 0;
};

class HostMemory final : public memory::RangeAddressSpace {
 public:
  /// Beyond `max_bytes`, the pages that were first written longest ago are forgotten.
  explicit HostMemory(std::size_t max_bytes) : max_pages_{max_bytes / sizeof(Page)} {}

  /// Names the request for which the engine will read and write next. Unknown bytes read as zero.
  void act_for(const MemoryAccess& access) { access_ = access; }
  std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) override;
  std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) override;
  bool is_gone() const override { return false; }

  /// The responder has executed this flow's requests before `end`.
  void note_executed(const Flow& flow, PsnPosition end, std::uint64_t frame);
  /// The flow may have written anywhere.
  void forget_all(const Flow& flow) { ++generations_[flow.key.destination]; }

  /// Whether the request must find exactly what is kept here.
  bool knows(const MemoryAccess& access, std::uint64_t address, std::size_t size) const;
  /// Whether no other flow has written near it since the request, or was still doing so.
  bool is_undisturbed(const MemoryAccess& access, std::uint64_t address) const;
  bool is_last_writer(const MemoryAccess& access, std::uint64_t address) const;
  /// Adds the bytes that could be compared to `compared`.
  std::optional<Contradiction> compare(const MemoryAccess& access, std::uint64_t address, Bytes data,
                                       std::uint64_t& compared) const;
  std::uint64_t forgotten_pages() const { return forgotten_pages_; }

 private:
  static constexpr std::size_t kPageSize = 4096;

  struct Page {
    std::array<std::byte, kPageSize> bytes{};
    std::array<bool, kPageSize> is_known{};
    std::uint64_t generation = 0;
    /// Each flow's last write that may not have landed, and at the end the last write of all.
    std::vector<MemoryAccess> writers;
    std::uint64_t contested_at = 0;
  };

  struct Executed {
    PsnPosition end = 0;
    std::uint64_t frame = 0;
  };

  using PageKey = std::pair<wire::IpAddress, std::uint64_t>;
  struct HashPageKey {
    std::size_t operator()(const PageKey& key) const {
      return analysis::Hasher{}.add(key.first).add(key.second).hash();
    }
  };

  /// Calls `visit(address, offset, size)` for the part of the range in each page.
  template <typename Visit>
  static void for_each_page(std::uint64_t address, std::size_t size, Visit visit);
  std::uint64_t generation_of(const Flow& flow) const;
  const Page* find(const MemoryAccess& access, std::uint64_t address) const;
  /// Null unless all writes to the page come before the request.
  const Page* find_settled(const MemoryAccess& access, std::uint64_t address) const;
  Page& page_to_write(std::uint64_t address);
  bool has_landed(const MemoryAccess& write, std::uint64_t before_frame) const;

  std::size_t max_pages_;
  MemoryAccess access_;
  std::unordered_map<PageKey, Page, HashPageKey> pages_;
  std::deque<PageKey> oldest_first_;
  std::uint64_t forgotten_pages_ = 0;
  std::map<wire::IpAddress, std::uint64_t> generations_;
  /// The latest few acknowledgements of each flow.
  std::unordered_map<const Flow*, std::deque<Executed>> executed_;
};

}  // namespace rocemu::replay
