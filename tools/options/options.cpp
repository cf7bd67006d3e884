#include "tools/options/options.hpp"

#include <fmt/core.h>

#include <charconv>

namespace rocemu::clients {

std::uint64_t parse_number(std::string_view text, std::string_view what, Range range) {
  const std::size_t unit = text.empty() ? std::string_view::npos : std::string_view{"KMG"}.find(text.back());
  const std::size_t shift = unit == std::string_view::npos ? 0 : 10 * (unit + 1);
  const char* end = text.end() - (shift == 0 ? 0 : 1);
  std::uint64_t value = 0;
  const auto [stop, error] = std::from_chars(text.begin(), end, value);
  if (error != std::errc{} || stop != end || value > range.most >> shift || value << shift < range.least) {
    throw UsageError{
        fmt::format("{} must be a number from {} to {}, not '{}'", what, range.least, range.most, text)};
  }
  return value << shift;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

std::string Options::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? values.at(name) : fallback;
}

std::uint64_t Options::number(const std::string& name, Range range, const std::string& fallback) const {
  return parse_number(text(name, fallback), "--" + name, range);
}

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
  const Range& item = items_[random % items_.size()];
  return static_cast<std::uint32_t>(item.least + (scramble(random) % (item.most - item.least + 1)));
}

}  // namespace rocemu::clients
