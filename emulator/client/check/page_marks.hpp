// Tells whether registered pages are still the ones that were registered.
//
// Hardware pins the pages, so after munmap() or free() it goes on using pages that the program no longer
// sees. No hook can catch every way to unmap, since the C library makes some of those calls internally. So
// the pages are marked with mlock(). The kernel keeps that mark with the mapping, and a new mapping lacks it.
#pragma once

#include <boost/icl/interval_map.hpp>
#include <optional>
#include <vector>

#include "emulator/client/pages/map_budget.hpp"
#include "emulator/client/pages/memory_map.hpp"

namespace rocemu::client::check {

class PageMarks {
 public:
  /// Marks the pages of a new MR. False if that is not possible; `remove` must then not be called.
  bool add(pages::AddressRange range);
  void remove(pages::AddressRange range);

  /// The runs of pages in the range that `add` has marked, and that have lost their mark.
  std::vector<pages::AddressRange> lost_in(pages::AddressRange range) const;
  /// Marks the pages in the range that any MR has.
  void renew(pages::AddressRange range) const;

 private:
  boost::icl::interval_map<std::uintptr_t, int> mrs_per_page_;
  pages::MapBudget budget_;
};

/// The first run of pages in the range that have no mark. It takes one system call for each page.
std::optional<pages::AddressRange> first_unmarked(pages::AddressRange range);

/// The kernel refuses some advice for locked pages. This gives it as if the pages were only pinned, and
/// returns the result of madvise(). It takes no lock, since allocators call madvise().
int advise_marked_pages(pages::AddressRange range, int advice);

}  // namespace rocemu::client::check
