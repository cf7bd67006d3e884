// Makes untrusted text safe for a terminal, a page or an XML file.
#pragma once

#include <string>
#include <string_view>

namespace rocemu::report {

/// Control characters other than those in `kept`, and bytes that are no UTF-8, are replaced.
std::string printable(const std::string& text, std::string_view kept = {});
/// Escapes text for HTML and XML. All text that is not a literal must pass through here.
std::string escaped(std::string_view text);

}  // namespace rocemu::report
