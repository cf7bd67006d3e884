#include "emulator/daemon/control/ring_arenas.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <bit>

#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/control/quotas.hpp"

namespace rocemu::daemon {
namespace {

constexpr std::size_t kFirstArenaSize = std::size_t{4} << 20U;
constexpr std::size_t kLargestGrowth = 6;
/// Below this, giving pages back costs more than it saves.
constexpr std::size_t kSmallestReturnedBlock = std::size_t{64} << 10U;
constexpr std::size_t kMostReturnedAtOnce = std::size_t{1} << 20U;

}  // namespace

class RingArenas::Block final : public device::RingMemory {
 public:
  Block(RingArenas& owner, std::size_t size)
      : owner_{owner}, size_{size}, location_{owner.find_space(size)} {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() override { owner_.release(location_, size_); }

  std::byte* data() const override {
    return owner_.arenas_[location_.arena].mapping.data() + location_.offset;
  }
  abi::RingLocation location() const override { return location_; }

 private:
  RingArenas& owner_;
  std::size_t size_;
  abi::RingLocation location_;
};

std::unique_ptr<device::RingMemory> RingArenas::allocate(std::size_t bytes) {
  const std::size_t size = std::bit_ceil(bytes);
  // A new block is zero already, and clearing it would give it a page before it needs one.
  const bool is_reused = !free_by_size_[size].empty();
  auto block = std::make_unique<Block>(*this, size);
  if (is_reused) std::fill_n(block->data(), sizeof(abi::RingHeader), std::byte{});
  return block;
}

const os::UniqueFd& RingArenas::descriptor(std::uint64_t index) const {
  if (index >= arenas_.size()) throw abi::ErrnoError{EINVAL, "no such arena"};
  return arenas_[index].file;
}

abi::RingLocation RingArenas::find_space(std::size_t size) {
  if (std::deque<abi::RingLocation>& spare = free_by_size_[size]; !spare.empty()) {
    const abi::RingLocation location = spare.back();
    spare.pop_back();
    std::erase_if(unreturned_, [&](const Extent& extent) {
      return extent.start.arena == location.arena && extent.start.offset == location.offset;
    });
    return location;
  }
  if (arenas_.empty() || arenas_.back().mapping.size() - arenas_.back().used < size) {
    const std::size_t usual_size = kFirstArenaSize << std::min(arenas_.size(), kLargestGrowth);
    const std::size_t arena_size = std::max(size, usual_size);
    if (const std::uint64_t most = ring_quota(); total_size_ + arena_size > most) {
      throw abi::ErrnoError{
          ENOMEM, fmt::format("the rings of one open device may take {} MiB of the daemon", most >> 20U)};
    }
    os::UniqueFd file = os::create_sealed_memory("rocemu-rings", arena_size);
    os::Mapping mapping{file};
    total_size_ += arena_size;
    arenas_.push_back({.file = std::move(file), .mapping = std::move(mapping)});
  }
  Arena& arena = arenas_.back();
  return {.arena = arenas_.size() - 1, .offset = std::exchange(arena.used, arena.used + size)};
}

void RingArenas::release(abi::RingLocation location, std::size_t size) {
  if (keeps_contents_) return;
  if (size > kMostReturnedAtOnce) {
    unreturned_.push_back({location, size});
  } else if (size >= kSmallestReturnedBlock) {
    return_pages({location, size});
  }
  free_by_size_[size].push_back(location);
}

void RingArenas::return_some_pages() {
  Extent& extent = unreturned_.back();
  extent.size -= kMostReturnedAtOnce;
  return_pages({{extent.start.arena, extent.start.offset + extent.size}, kMostReturnedAtOnce});
  if (extent.size == 0) unreturned_.pop_back();
}

void RingArenas::return_pages(const Extent& extent) const {
  fallocate(arenas_[extent.start.arena].file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(extent.start.offset), static_cast<off_t>(extent.size));
}

}  // namespace rocemu::daemon
