#include "emulator/client/check/remote_watch.hpp"

#include "emulator/client/check/sanitizers.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"

namespace rocemu::client::check {
namespace {

using abi::Check;
using pages::AddressRange;

bool looks_for_freed_memory() { return has_sanitizer() && run_settings().checks(Check::kFreedMemory); }

/// The entry after `key` in a map that is not empty, going round at its end.
template <typename Map>
auto next_in_turn(Map& map, const typename Map::key_type& key) {
  const auto next = map.upper_bound(key);
  return next != map.end() ? next : map.begin();
}

}  // namespace

void RemoteWatch::add(const MrTable::Mr& mr) {
  if ((mr->access & abi::kRemoteRights).empty() || !mr->is_pinned ||
      !(mr->is_marked || looks_for_freed_memory()))
    return;
  const std::scoped_lock lock{index_mutex_};
  by_start_.emplace(std::pair{mr->memory.start, mr.get()}, mr);
}

void RemoteWatch::remove(const MrRecord& mr) {
  if (const auto ended = watches_.extract(&mr)) collect(ended.mapped());
  decltype(by_start_)::node_type freed_after_unlocking;
  const std::scoped_lock lock{index_mutex_};
  freed_after_unlocking = by_start_.extract({mr.memory.start, &mr});
}

bool RemoteWatch::has_mr_starting_in(AddressRange block) const {
  const std::scoped_lock lock{index_mutex_};
  const auto found = by_start_.lower_bound({block.start, nullptr});
  return found != by_start_.end() && found->first.first < block.end;
}

void RemoteWatch::note_freed(AddressRange block) {
  for (auto each = by_start_.lower_bound({block.start, nullptr});
       each != by_start_.end() && each->first.first < block.end; ++each)
    watch(each->second, Check::kFreedMemory, block);
}

void RemoteWatch::look_at_target(std::uint32_t rkey, std::uint64_t address, std::uint64_t length) {
  for (const MrTable::Mr& mr : mrs_.find_anywhere(rkey)) {
    const std::optional<AddressRange> range = mr->locate(address, length);
    if (range && by_start_.contains({mr->memory.start, mr.get()})) look_at(mr, *range);
  }
}

void RemoteWatch::look_at_next(unsigned count) {
  for (std::size_t left = std::min<std::size_t>(count, by_start_.size()); left > 0; --left) {
    const auto& [key, mr] = *next_in_turn(by_start_, last_looked_at_);
    last_looked_at_ = key;
    look_at(mr, {mr->memory.start, mr->memory.start + 1});
  }
}

void RemoteWatch::look_at(const MrTable::Mr& mr, AddressRange range) {
  if (const auto known = watches_.find(mr.get());
      known != watches_.end() && known->second.range.contains(range.start))
    return;
  if (const std::optional<AddressRange> lost = mrs_.first_lost(*mr, range))
    return watch(mr, Check::kStaleMr, mrs_.first_lost(*mr, {lost->start, mr->memory.end}).value_or(*lost));
  if (!looks_for_freed_memory()) return;
  const std::optional<std::uintptr_t> bad = first_unaddressable(range);
  if (!bad) return;
  // The rest of the MR may be in use, as when a cache has rounded it out to whole pages.
  std::uintptr_t end = *bad + 1;
  for (constexpr std::uintptr_t kStep = 8; end < mr->memory.end && first_unaddressable({end, end + 1});)
    end += kStep;
  watch(mr, Check::kFreedMemory, {*bad, std::min(end, mr->memory.end)});
}

void RemoteWatch::watch(const MrTable::Mr& mr, Check check, AddressRange range) {
  if (const auto earlier = watches_.extract(mr.get())) collect(earlier.mapped());
  mr->device.watch_mr({.mr = mr->handle, .address = range.start, .length = range.size()});
  watches_.emplace(mr.get(), Watch{mr, check, range});
}

void RemoteWatch::collect_next(std::size_t count) {
  for (std::size_t left = std::min(count, watches_.size()); left > 0; --left) {
    const auto& [key, next] = *next_in_turn(watches_, last_collected_);
    last_collected_ = key;
    collect(next);
  }
}

void RemoteWatch::collect(const Watch& watch) {
  const MrRecord& mr = *watch.mr;
  const abi::WatchMr::Reply access = mr.device.watch_mr({.mr = mr.handle});
  const AddressRange range{access.address, access.address + access.length};
  const bool is_freed = watch.check == Check::kFreedMemory;
  // The allocator may have handed the same pages out again, and the MR is then as good as before.
  if (range.is_empty() || mr.has_reported_use ||
      (is_freed && !first_unaddressable({range.start, range.start + 1})) ||
      !is_new_finding(watch.check, mr.registered_at))
    return;
  send_to_run({.check = watch.check,
               .subject = mr.name(),
               .text = joined("the device ", access.is_write != 0 ? "wrote to " : "read ", Hex{range.start},
                              " after that memory had been ",
                              is_freed ? "freed" : "unmapped or replaced. Hardware would use the old pages"),
               .first = {"registered", &mr.registered_at}});
  if (is_freed) report_to_sanitizer(range, access.is_write != 0);
}

}  // namespace rocemu::client::check
