// Keeps --map-private from using up the mappings that the kernel allows a process.
#pragma once

#include <cstddef>

namespace rocemu::client::pages {

/// Replacing pages splits their mapping in three, and the parts do not merge again when the pages are moved
/// back. So the budget goes by the mappings that the process really has, which it counts from time to time.
class MapBudget {
 public:
  /// Takes the budget for splitting one mapping. Returns false if none is left.
  bool take_split();

 private:
  void recount();

  std::size_t splits_left_ = 0;
  std::size_t denials_left_ = 0;
};

}  // namespace rocemu::client::pages
