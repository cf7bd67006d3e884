#include "tools/common/sizes.hpp"

#include <algorithm>
#include <cstddef>

namespace rocemu::clients {

Sizes::Sizes(std::string_view list, std::uint32_t limit) {
  for (const std::string_view item : split(list, ',')) {
    const std::size_t dash = item.find('-', 1);
    const std::uint64_t least = parse_number(item.substr(0, dash), "--size", {0, limit});
    const std::uint64_t most =
        dash == std::string_view::npos
            ? least
            : parse_number(item.substr(dash + 1), "the end of a --size range", {least, limit});
    items_.push_back({least, most});
    largest_ = std::max(largest_, static_cast<std::uint32_t>(most));
  }
}

std::uint32_t Sizes::pick(std::uint64_t random) const {
  const NumberRange& item = items_[random % items_.size()];
  return static_cast<std::uint32_t>(item.least + (scramble(random) % (item.most - item.least + 1)));
}

}  // namespace rocemu::clients
