#include "emulator/fabric/quantities.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>
#include <system_error>

namespace rocemu::fabric {
namespace {

struct Unit {
  std::string_view name;
  double factor;
};

std::string in_lower_case(std::string_view text) {
  std::string lower{text};
  std::ranges::transform(lower, lower.begin(),
                         [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; });
  return lower;
}

std::optional<double> parse_with_unit(std::string_view text, std::initializer_list<Unit> units, double least,
                                      double most) {
  double number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const Unit* unit = std::ranges::find(units, in_lower_case({stop, text.end()}), &Unit::name);
  if (error != std::errc{} || unit == units.end()) return std::nullopt;
  number *= unit->factor;
  return number >= least && number <= most ? std::optional{number} : std::nullopt;
}

}  // namespace

std::optional<std::uint64_t> parse_count(std::string_view text) {
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  std::uint64_t number = 0;
  const auto [stop, error] =
      std::from_chars(text.begin() + (is_hex ? 2 : 0), text.end(), number, is_hex ? 16 : 10);
  return error == std::errc{} && stop == text.end() ? std::optional{number} : std::nullopt;
}

std::optional<Time> parse_duration(std::string_view text) {
  const std::optional<double> nanoseconds =
      parse_with_unit(text, {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"ms", 1e6}, {"s", 1e9}}, 0, 3600e9);
  return nanoseconds ? std::optional{Time{std::llround(*nanoseconds)}} : std::nullopt;
}

// The case of the "b" is kept, so that bytes are not taken for bits.
std::optional<double> parse_rate(std::string_view text) {
  for (const std::string_view bits : {"bit/s", "bit", "b/s", "bps"}) {
    if (text.ends_with(bits)) {
      text.remove_suffix(bits.size());
      return parse_with_unit(text, {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}}, 1e3, 1e13);
    }
  }
  return parse_with_unit(text, {{"k", 1e3}, {"m", 1e6}, {"g", 1e9}}, 1e3, 1e13);
}

std::optional<std::size_t> parse_size(std::string_view text) {
  const std::optional<double> bytes = parse_with_unit(
      text,
      {{"", 1}, {"b", 1}, {"k", 1e3}, {"kb", 1e3}, {"kib", 0x1p10}, {"m", 1e6}, {"mb", 1e6}, {"mib", 0x1p20}},
      0, 0x1p40);
  return bytes ? std::optional{static_cast<std::size_t>(*bytes)} : std::nullopt;
}

std::optional<double> parse_share(std::string_view text) {
  return text == "1" ? std::nullopt : parse_with_unit(text, {{"", 1}, {"%", 0.01}}, 0, 1);
}

}  // namespace rocemu::fabric
