#include "emulator/client/pages/page_claim.hpp"

#include "emulator/client/common/process_state.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::verbs {
namespace {

auto as_interval(Range range) {
  return boost::icl::interval<std::uintptr_t>::right_open(range.start, range.end);
}

}  // namespace

PageClaim::PageClaim(Range mr, bool moves_private_pages)
    : mr_{mr}, moves_private_pages_{moves_private_pages} {
  if (!moves_private_pages_) return;
  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  process.pages.counts.add({as_interval(mr_.outer_pages()), 1});
}

std::optional<SharedPages> PageClaim::share() {
  // Looking costs as much as a few accesses by the general path.
  constexpr std::size_t kSmallest = 4096;
  if (mr_.size() < kSmallest) return std::nullopt;
  const std::optional<Area> area = MemoryMap{}.from(mr_.start);
  if (area && area->is_shared) return find_shared_pages(*area, mr_);
  const Range pages = mr_.inner_pages();
  if (!moves_private_pages_ || pages.is_empty()) return std::nullopt;

  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  const auto [first, last] = process.pages.counts.equal_range(as_interval(pages));
  if (std::any_of(first, last, [](const auto& claimed) { return claimed.second > 1; })) return std::nullopt;
  process.pages.has_moved_any = true;
  std::optional<SharedPages> moved = share_pages(pages, process.pages.maps);
  if (os::is_logged(os::LogLevel::kDebug))
    os::log(os::LogLevel::kDebug, std::string{moved ? "moved" : "could not move"} +
                                      " the pages of a region of " + std::to_string(mr_.size()) + " bytes");
  return moved;
}

PageClaim::~PageClaim() {
  if (!moves_private_pages_) return;
  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  try {
    Range rest = mr_.outer_pages();
    process.pages.counts.subtract({as_interval(rest), 1});
    if (!process.pages.has_moved_any || rest.is_empty()) return;
    const auto [first, last] = process.pages.counts.equal_range(as_interval(rest));
    for (auto claimed = first; claimed != last; ++claimed) {
      if (claimed->first.lower() > rest.start)
        unshare_pages({rest.start, claimed->first.lower()}, process.pages.maps);
      rest.start = claimed->first.upper();
    }
    if (!rest.is_empty()) unshare_pages(rest, process.pages.maps);
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kInfo, std::string{"a region's pages stay shared: "} + error.what());
  }
}

}  // namespace rocemu::verbs
