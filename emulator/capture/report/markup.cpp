#include "emulator/capture/report/markup.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "emulator/os/json.hpp"

namespace rocemu::report {

std::string printable(const std::string& text, std::string_view kept) {
  auto valid =
      Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::ranges::replace_if(
      valid,
      [&](char byte) {
        return (static_cast<unsigned char>(byte) < ' ' || byte == '\x7F') &&
               kept.find(byte) == std::string_view::npos;
      },
      '?');
  // XML cannot hold U+FFFE and U+FFFF in any form.
  for (const char* character : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) boost::replace_all(valid, character, "?");
  return valid;
}

std::string escaped(std::string_view text) {
  std::string out;
  for (const char character : text) {
    const bool is_special = std::string_view{"<>&\"'"}.find(character) != std::string_view::npos;
    out += is_special ? "&#" + std::to_string(int{character}) + ';' : std::string(1, character);
  }
  return out;
}

}  // namespace rocemu::report
