#include "emulator/client/pages/map_budget.hpp"

#include "emulator/client/pages/memory_map.hpp"
#include "emulator/os/map_limit.hpp"

namespace rocemu::client::pages {

bool MapBudget::take_split() {
  if (splits_left_ == 0 && denials_left_ == 0) recount();
  const bool has_room = splits_left_ > 0;
  --(has_room ? splits_left_ : denials_left_);
  return has_room;
}

void MapBudget::recount() {
  // Counting takes some milliseconds near the ceiling.
  constexpr std::size_t kDecisionsPerCount = 1024;
  // A fork needs two more mappings for each moved MR, and the program must still have room then.
  const std::size_t ceiling = os::max_map_count() / 4;
  std::size_t count = 0;
  MemoryMap map;
  for (auto vma = map.from(0); vma && count < ceiling; vma = map.from(vma->end)) ++count;
  splits_left_ = std::min((ceiling - count) / 2, kDecisionsPerCount);
  denials_left_ = splits_left_ == 0 ? kDecisionsPerCount : 0;
}

}  // namespace rocemu::client::pages
