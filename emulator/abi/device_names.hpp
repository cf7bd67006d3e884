// What a device or a node may be called, and the fixed-size fields in which such names travel.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace rocemu::abi {

/// The name of a device or a node, as long as Linux allows for either.
using Name = std::array<char, 64>;

/// Selects devices: a node, a device, or "NODE/DEVICE". Empty selects them all.
using Selector = std::array<char, 2 * sizeof(Name)>;

/// The host of a cluster on which the command of `rocemu run` starts. It has no device of its own.
inline constexpr std::string_view kHeadNode = "head";

template <std::size_t Size>
std::string_view text_in(const std::array<char, Size>& text) {
  return {text.begin(), std::ranges::find(text, '\0')};
}

/// Cuts the text short if it must, so that the field ends with a zero.
template <typename Field>
Field field_with(std::string_view text) {
  Field field{};
  text.copy(field.data(), field.size() - 1);
  return field;
}

/// Says what is wrong with a name, or returns an empty text. The name of a device becomes that of a folder.
constexpr std::string_view fault_in_name(std::string_view name) {
  if (name.empty()) return "is empty";
  if (name.size() >= sizeof(Name)) return "is longer than 63 bytes";
  if (name == "." || name == "..") return "stands for a folder";
  if (name.find_first_of("/%") != std::string_view::npos) return "has a '/' or a '%' in it";
  const auto is_blank = [](char letter) {
    return static_cast<unsigned char>(letter) <= ' ' || letter == '\x7F';
  };
  return std::ranges::any_of(name, is_blank) ? "has a space or a control character in it" : "";
}

/// The name of a device's file in /dev/infiniband. Linux has a number after "uverbs", and `rocemu/dv.h`
/// recognises our devices by the dash.
inline std::string verbs_file_of(std::string_view device) {
  return ("uverbs-" + std::string{device}).substr(0, sizeof(Name) - 1);
}

}  // namespace rocemu::abi
