// Text for HTML and SVG.
#pragma once

#include <string>

#include "emulator/capture/report/trace.hpp"

namespace rocemu::report {

/// Escapes text for HTML. All text that is not a literal must pass through here.
inline std::string escaped(std::string_view text) {
  std::string out;
  for (const char character : text) {
    const bool is_special = std::string_view{"<>&\"'"}.find(character) != std::string_view::npos;
    out += is_special ? "&#" + std::to_string(int{character}) + ';' : std::string(1, character);
  }
  return out;
}

/// The CSS class that gives a packet its colour.
inline std::string_view class_of(TraceRow::Role role) {
  constexpr std::array kClasses{"request", "response", "again", "nak", "damaged"};
  return kClasses.at(static_cast<std::size_t>(role));
}

}  // namespace rocemu::report
