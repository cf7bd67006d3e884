// Keeps --map-private from using up the mappings that the kernel allows a process.
#pragma once

#include <cstddef>

namespace rocemu::client::pages {

/// Replacing pages splits their mapping in three, and the parts do not merge again when the pages are moved
/// back. So this goes by the mappings that the process really has, and counts them now and then.
class MapBudget {
 public:
  /// Whether one more mapping may be split.
  bool take_split();

 private:
  void recount();

  std::size_t splits_left_ = 0;
  std::size_t denials_left_ = 0;
};

}  // namespace rocemu::client::pages
