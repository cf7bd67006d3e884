#include "emulator/client/check/mr_table.hpp"

#include <system_error>

#include "emulator/client/check/memlock.hpp"
#include "emulator/client/check/sanitizers.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::check {
namespace {

using pages::AddressRange;

bool pins_pages(const abi::RegisterMr& request) {
  return request.length > 0 && request.is_null == 0 && request.is_dma_buf == 0 &&
         request.device_memory == abi::Handle::kNone && !request.access.has(abi::Access::kOnDemand);
}

AddressRange memory_of(const abi::RegisterMr& request) {
  return {request.address, request.address + request.length};
}

std::optional<pages::Vma> shared_mapping_at(std::uintptr_t address) try {
  std::optional<pages::Vma> vma = pages::MemoryMap{}.from(address);
  return vma && vma->is_shared && vma->contains(address) ? vma : std::nullopt;
} catch (const std::system_error&) {
  return std::nullopt;
}

bool is_mapped_again(const MrRecord& mr, AddressRange range) {
  if (!mr.shared_mapping) return false;
  const pages::Vma& old = *mr.shared_mapping;
  const std::optional<pages::Vma> now = shared_mapping_at(range.start);
  return now && now->end >= range.end && now->device == old.device && now->inode == old.inode &&
         now->start - now->offset == old.start - old.offset;
}

}  // namespace

std::optional<AddressRange> MrRecord::locate(std::uint64_t address, std::uint64_t length) const {
  const std::uint64_t offset = address - iova;
  if (offset > memory.size() || length > memory.size() - offset) return std::nullopt;
  return AddressRange{memory.start + offset, memory.start + offset + length};
}

std::string MrRecord::name() const {
  return joined("MR ", Hex{key}, " (", memory.size(), " bytes at ", Hex{memory.start}, ") on ", device_name);
}

void MrTable::admit(const abi::RegisterMr& request, const MrRecord* replaced) const {
  if (!run_settings().checks(abi::Check::kMemlock) || !pins_pages(request)) return;
  const std::uint64_t freed =
      replaced != nullptr && replaced->is_pinned ? replaced->memory.outer_pages().size() : 0;
  require_memlock(pinned_bytes_ - freed, memory_of(request).outer_pages().size());
}

MrTable::Mr MrTable::add(CheckedDevice& device, abi::CreatedKey created, const abi::RegisterMr& request,
                         CallSite& site) {
  if (const Mr forgotten = find(device, created.key)) erase(forgotten);
  auto mr = std::make_shared<MrRecord>(
      MrRecord{.device = device,
               .device_name = std::string{device.name()},
               .handle = created.handle,
               .key = created.key,
               .access = request.access,
               .memory = memory_of(request),
               .iova = request.access.has(abi::Access::kZeroBased) ? 0 : request.iova,
               .registered_at = site,
               .is_pinned = pins_pages(request)});
  if (mr->is_pinned) pinned_bytes_ += mr->memory.outer_pages().size();
  if (mr->is_pinned && run_settings().checks(abi::Check::kStaleMr)) mark_pages(*mr);
  by_key_.emplace(mr->key, mr);
  return mr;
}

void MrTable::mark_pages(MrRecord& mr) {
  note_lost_pages(mr.memory.outer_pages());
  mr.is_marked = marks_.add(mr.memory);
  mr.shared_mapping = shared_mapping_at(mr.memory.start);
  if (static bool has_warned = false; !mr.is_marked && !std::exchange(has_warned, true))
    os::log(os::LogLevel::kWarn, mr.name() +
                                     " is not checked for stale-mr, because its pages cannot be locked: they "
                                     "are huge pages, or exceed `ulimit -l` or vm.max_map_count");
}

// This must come before anything marks those addresses again.
void MrTable::note_lost_pages(AddressRange range) {
  for (const AddressRange lost : marks_.lost_in(range)) {
    for (const auto& [key, mr] : by_key_) {
      const AddressRange part = mr->memory.outer_pages().within(lost);
      if (mr->is_marked && !part.is_empty() && !is_mapped_again(*mr, part) &&
          std::ranges::none_of(mr->lost_pages,
                               [&](AddressRange known) { return part.within(known).size() == part.size(); }))
        mr->lost_pages.push_back(part);
    }
  }
}

void MrTable::remove(Mr mr, CallSite* site) {
  constexpr std::size_t kMostRemembered = 4096;
  if (std::exchange(mr->is_marked, false)) marks_.remove(mr->memory);
  if (std::exchange(mr->is_pinned, false)) pinned_bytes_ -= mr->memory.outer_pages().size();
  mr->deregistered_at = site;
  mr->deregistered_after_post = posts_;
  if (site == nullptr) return erase(mr);
  deregistered_.push_back(std::move(mr));
  if (deregistered_.size() <= kMostRemembered) return;
  erase(deregistered_.front());
  deregistered_.pop_front();
}

std::vector<MrTable::Mr> MrTable::remove_all(const CheckedDevice& device) {
  std::erase_if(by_key_, [&](const auto& each) {
    return &each.second->device == &device && each.second->deregistered_at != nullptr;
  });
  std::vector<Mr> live;
  for (const auto& [key, mr] : by_key_) {
    if (&mr->device == &device) live.push_back(mr);
  }
  for (const Mr& mr : live) remove(mr, nullptr);
  return live;
}

void MrTable::erase(const Mr& mr) {
  const auto [first, last] = by_key_.equal_range(mr->key);
  const auto found = std::find_if(first, last, [&](const auto& each) { return each.second == mr; });
  if (found != last) by_key_.erase(found);
}

MrTable::Mr MrTable::find(const CheckedDevice& device, std::uint32_t key) const {
  const auto [first, last] = by_key_.equal_range(key);
  const auto found =
      std::find_if(first, last, [&](const auto& each) { return &each.second->device == &device; });
  return found != last ? found->second : nullptr;
}

std::vector<MrTable::Mr> MrTable::find_anywhere(std::uint32_t key) const {
  std::vector<Mr> found;
  for (auto [each, last] = by_key_.equal_range(key); each != last; ++each) found.push_back(each->second);
  return found;
}

std::optional<AddressRange> MrTable::first_lost(MrRecord& mr, AddressRange range) {
  if (!mr.is_marked) return std::nullopt;
  for (const AddressRange lost : mr.lost_pages) {
    if (!lost.within(range).is_empty()) return lost.within(range);
  }
  while (const std::optional<AddressRange> run = first_unmarked(range)) {
    if (!is_mapped_again(mr, *run)) return run->within(range);
    note_lost_pages(*run);
    marks_.renew(*run);
    range.start = run->end;
  }
  return std::nullopt;
}

void MrTable::change_page_locks(AddressRange range, const std::function<void()>& change) {
  note_lost_pages(range);
  change();
  marks_.renew(range);
}

void MrTable::mark_reallocated_targets() const {
  if (!is_under_valgrind()) return;
  for (const auto& [key, mr] : by_key_) {
    // Marking is slow, and one byte is enough to show that a whole block is new.
    if (mr->is_pinned && mr->can_be_written_by_peers() &&
        is_uninitialised(mr->memory.start + (mr->memory.size() / 2)))
      mark_initialised(mr->memory);
  }
}

}  // namespace rocemu::client::check
