#include "emulator/client/pages/page_claim.hpp"

#include <boost/icl/interval_map.hpp>
#include <exception>

#include "emulator/client/common/process_state.hpp"
#include "emulator/client/pages/map_budget.hpp"
#include "emulator/client/pages/memory_map.hpp"
#include "emulator/client/pages/page_moves.hpp"
#include "emulator/client/pages/shared_pages.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::pages {
namespace {

/// What --map-private keeps for a whole process.
struct PagesState final : ProcessState {
  static constexpr Subsystem kSubsystem = Subsystem::kPages;

  void before_fork() override {
    try {
      if (has_moved_any) for_child.copy();
    } catch (const std::exception& error) {
      os::log(os::LogLevel::kError, std::string{"a forked child shares registered pages: "} + error.what());
    }
  }

  void after_fork_in_parent() override { for_child.discard(); }

  void after_fork_in_child() override {
    for_child.put_in_place();
    *this = {};
  }

  /// How many MRs touch each page.
  boost::icl::interval_map<std::uintptr_t, int> counts;
  bool has_moved_any = false;
  MapBudget maps;
  PagesForChild for_child;
};

auto as_interval(AddressRange range) {
  return boost::icl::interval<std::uintptr_t>::right_open(range.start, range.end);
}

}  // namespace

PageClaim::PageClaim(AddressRange mr, bool moves_private_pages)
    : mr_{mr}, moves_private_pages_{moves_private_pages} {
  if (!moves_private_pages_) return;
  const Locked<PagesState> process;
  process->counts.add({as_interval(mr_.outer_pages()), 1});
}

std::optional<SharedPages> PageClaim::share() {
  // Reading the memory map costs as much as a few of the daemon's system calls, so a small MR is not worth
  // it.
  constexpr std::size_t kSmallest = 4096;
  if (mr_.size() < kSmallest) return std::nullopt;
  const std::optional<Vma> vma = MemoryMap{}.from(mr_.start);
  if (vma && vma->is_shared) return find_shared_pages(*vma, mr_);
  const AddressRange pages = mr_.inner_pages();
  if (!moves_private_pages_ || pages.is_empty()) return std::nullopt;

  const Locked<PagesState> process;
  const auto [first, last] = process->counts.equal_range(as_interval(pages));
  if (std::any_of(first, last, [](const auto& claimed) { return claimed.second > 1; })) return std::nullopt;
  process->has_moved_any = true;
  std::optional<SharedPages> moved = share_pages(pages, process->maps);
  if (os::is_logged(os::LogLevel::kDebug))
    os::log(os::LogLevel::kDebug, std::string{moved ? "moved" : "could not move"} +
                                      " the pages of a region of " + std::to_string(mr_.size()) + " bytes");
  return moved;
}

PageClaim::~PageClaim() {
  if (!moves_private_pages_) return;
  const Locked<PagesState> process;
  try {
    AddressRange rest = mr_.outer_pages();
    process->counts.subtract({as_interval(rest), 1});
    if (!process->has_moved_any || rest.is_empty()) return;
    const auto [first, last] = process->counts.equal_range(as_interval(rest));
    for (auto claimed = first; claimed != last; ++claimed) {
      if (claimed->first.lower() > rest.start)
        unshare_pages({rest.start, claimed->first.lower()}, process->maps);
      rest.start = claimed->first.upper();
    }
    if (!rest.is_empty()) unshare_pages(rest, process->maps);
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kInfo, std::string{"a region's pages stay shared: "} + error.what());
  }
}

}  // namespace rocemu::client::pages
