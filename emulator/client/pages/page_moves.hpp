// For --map-private: moves private pages onto shared memory and back, without changing an address or a byte.
//
// The system calls are made directly, because middleware hooks them to learn that memory is going away.
// Callers hold `process_mutex`, which also blocks signals.
#pragma once

#include "emulator/client/pages/map_budget.hpp"
#include "emulator/client/pages/memory_map.hpp"
#include "emulator/client/pages/shared_pages.hpp"

namespace rocemu::client::pages {

/// Moves the pages onto a memfd. Returns nothing unless they are all plain private memory, and can be moved
/// safely and within the budget.
std::optional<SharedPages> share_pages(AddressRange pages, MapBudget& budget);

/// Moves back those of the pages that are still on our memfd. Pages that cannot be moved safely stay shared.
void unshare_pages(AddressRange pages, MapBudget& budget);

/// A forked child must not share its parent's pages, so it gets copies that were made just before.
class PagesForChild {
 public:
  void copy();
  void put_in_place();
  void discard();

 private:
  struct Copy;
  /// Each node of this list has a page of its own, since the heap may be among the pages that are copied.
  Copy* first_ = nullptr;
};

}  // namespace rocemu::client::pages
