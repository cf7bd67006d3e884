#include "emulator/capture/replay/host_memory.hpp"

#include <functional>

namespace rocemu::replay {
namespace {

constexpr std::size_t kExecutionsToKeep = 32;
constexpr std::size_t kMaxWritersOfOnePage = 16;
constexpr std::uint64_t kForever = ~std::uint64_t{};

}  // namespace

template <typename Visit>
void HostMemory::for_each_page(std::uint64_t address, std::size_t size, Visit visit) {
  for (std::size_t offset = 0; offset < size;) {
    const std::size_t part = std::min(size - offset, kPageSize - ((address + offset) % kPageSize));
    visit(address + offset, offset, part);
    offset += part;
  }
}

std::uint64_t HostMemory::generation_of(const Flow& flow) const {
  const auto found = generations_.find(flow.key.destination);
  return found != generations_.end() ? found->second : 0;
}

// Two rkeys may map one address to the same memory or to different memory. So a page has one rkey at a time.
const HostMemory::Page* HostMemory::find(const MemoryAccess& access, std::uint64_t address) const {
  const auto found = pages_.find({access.flow->key.destination, address / kPageSize});
  if (found == pages_.end()) return nullptr;
  const Page& page = found->second;
  return page.generation == generation_of(*access.flow) && page.writers.back().rkey == access.rkey ? &page
                                                                                                   : nullptr;
}

const HostMemory::Page* HostMemory::find_settled(const MemoryAccess& access, std::uint64_t address) const {
  const Page* page = find(access, address);
  if (page == nullptr) return nullptr;
  const MemoryAccess& last = page->writers.back();
  const bool comes_before =
      last.flow == access.flow ? last.position < access.position : has_landed(last, access.frame);
  return comes_before && page->contested_at < access.frame ? page : nullptr;
}

bool HostMemory::has_landed(const MemoryAccess& write, std::uint64_t before_frame) const {
  const auto found = executed_.find(write.flow);
  return found != executed_.end() && std::ranges::any_of(found->second, [&](const Executed& executed) {
           return executed.end > write.position && executed.frame < before_frame;
         });
}

void HostMemory::note_executed(const Flow& flow, PsnPosition end, std::uint64_t frame) {
  std::deque<Executed>& history = executed_[&flow];
  if (!history.empty() && history.back().end >= end) return;
  if (history.size() == kExecutionsToKeep) history.pop_front();
  history.push_back({end, frame});
}

HostMemory::Page& HostMemory::page_to_write(std::uint64_t address) {
  const PageKey key{access_.flow->key.destination, address / kPageSize};
  const bool is_current = find(access_, address) != nullptr;
  if (pages_.size() == max_pages_ && !pages_.contains(key)) {
    pages_.erase(oldest_first_.front());
    oldest_first_.pop_front();
    ++forgotten_pages_;
  }
  const auto [entry, is_new] = pages_.try_emplace(key);
  if (is_new) oldest_first_.push_back(key);

  Page& page = entry->second;
  std::erase_if(page.writers, [&](const MemoryAccess& write) {
    return write.flow == access_.flow || has_landed(write, kForever);
  });
  // Writes of two QPs land in no promised order.
  if (!page.writers.empty()) page.contested_at = std::max(page.contested_at, access_.frame);
  if (page.writers.size() == kMaxWritersOfOnePage) {
    page.contested_at = kForever;
    page.writers.clear();
  }
  if (!is_current || page.contested_at >= access_.frame) page.is_known.fill(false);
  page.generation = generation_of(*access_.flow);
  page.writers.push_back(access_);
  return page;
}

std::size_t HostMemory::write(std::uint64_t address, std::span<const Bytes> pieces) {
  std::size_t done = 0;
  for (const Bytes piece : pieces) {
    for_each_page(address + done, max_pages_ > 0 ? piece.size() : 0,
                  [&](std::uint64_t at, std::size_t offset, std::size_t size) {
                    Page& page = page_to_write(at);
                    copy_bytes(piece.subspan(offset, size), MutableBytes{page.bytes}.subspan(at % kPageSize));
                    std::fill_n(&page.is_known.at(at % kPageSize), size,
                                access_.is_known && page.contested_at < access_.frame);
                  });
    done += piece.size();
  }
  return done;
}

std::size_t HostMemory::read(std::uint64_t address, std::span<const MutableBytes> pieces) {
  std::size_t done = 0;
  for (const MutableBytes piece : pieces) {
    std::fill(piece.begin(), piece.end(), std::byte{});
    for_each_page(address + done, piece.size(), [&](std::uint64_t at, std::size_t offset, std::size_t size) {
      const Page* page = find(access_, at);
      for (std::size_t index = 0; page != nullptr && index < size; ++index) {
        if (page->is_known[(at % kPageSize) + index])
          piece[offset + index] = page->bytes[(at % kPageSize) + index];
      }
    });
    done += piece.size();
  }
  return done;
}

bool HostMemory::knows(const MemoryAccess& access, std::uint64_t address, std::size_t size) const {
  bool is_all_known = true;
  for_each_page(address, size, [&](std::uint64_t at, std::size_t /*offset*/, std::size_t part) {
    const Page* page = find_settled(access, at);
    is_all_known &=
        page != nullptr &&
        std::ranges::all_of(std::span{page->is_known}.subspan(at % kPageSize, part), std::identity{});
  });
  return is_all_known;
}

bool HostMemory::is_undisturbed(const MemoryAccess& access, std::uint64_t address) const {
  const Page* page = find(access, address);
  return page != nullptr && page->contested_at < access.frame && page->writers.back().flow == access.flow;
}

bool HostMemory::is_last_writer(const MemoryAccess& access, std::uint64_t address) const {
  return is_undisturbed(access, address) && find(access, address)->writers.back().position == access.position;
}

std::optional<Contradiction> HostMemory::compare(const MemoryAccess& access, std::uint64_t address,
                                                 Bytes data, std::uint64_t& compared) const {
  std::optional<Contradiction> first;
  for_each_page(address, data.size(), [&](std::uint64_t at, std::size_t offset, std::size_t size) {
    const Page* page = find_settled(access, at);
    for (std::size_t index = 0; page != nullptr && index < size; ++index) {
      const std::size_t place = (at % kPageSize) + index;
      if (!page->is_known[place]) continue;
      ++compared;
      if (!first && page->bytes[place] != data[offset + index])
        first = {at + index, page->bytes[place], data[offset + index], page->writers.back().frame};
    }
  });
  return first;
}

}  // namespace rocemu::replay
