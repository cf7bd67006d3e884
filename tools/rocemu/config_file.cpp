#include "tools/rocemu/config_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string.hpp>
#include <cstddef>
#include <memory>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::command {
namespace {

constexpr std::size_t kLargestFile = 1 << 20;

std::string read_bytes(const std::string& path) {
  const std::string failure = "cannot read the config file " + path;
  const os::UniqueFd file{os::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), failure.c_str())};
  std::string bytes;
  std::array<char, 4096> block{};
  while (const ssize_t size = os::checked(read(file.get(), block.data(), block.size()), failure.c_str())) {
    bytes.append(block.data(), static_cast<std::size_t>(size));
    if (bytes.size() > kLargestFile) throw UsageError{path + " is too large to be a config file"};
  }
  return bytes;
}

/// Notepad and PowerShell write UTF-16 behind a byte order mark, from which iconv learns the byte order. Any
/// other file is taken as it is, because a file name in it need not be UTF-8.
std::string to_utf8(std::string bytes) {
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return bytes;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) os::throw_errno("cannot read UTF-16");
  const std::unique_ptr<void, int (*)(iconv_t)> closer{converter, iconv_close};
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  // Half of a surrogate pair is skipped, so that a damaged comment does not hide the lines after it.
  for (; iconv(converter, &in, &unread, &out, &room) == SIZE_MAX && errno == EILSEQ; in += 2) unread -= 2;
  return text.substr(0, text.size() - room);
}

std::vector<std::string> lines_of(std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);  // UTF-8's byte order mark.
  boost::replace_all(text, "\r\n", "\n");
  boost::replace_all(text, "\xC2\xA0", " ");  // Text pasted from a web page has no-break spaces.
  std::vector<std::string> lines;
  return boost::split(lines, text, [](char c) { return c == '\r' || c == '\n'; });
}

/// Quotes keep spaces and '#'. Otherwise a '#' after a space starts a comment.
std::string value_in(std::string text, const std::string& origin) {
  const std::size_t start = std::min(text.find_first_not_of(" \t"), text.size());
  if (start == text.size() || (text[start] != '"' && text[start] != '\''))
    return boost::trim_copy(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));

  const std::size_t end = text.find(text[start], start + 1);
  const std::string rest = end != std::string::npos ? boost::trim_copy(text.substr(end + 1)) : "";
  if (end == std::string::npos || (!rest.empty() && !rest.starts_with('#')))
    throw UsageError{origin + "quotes must enclose the whole value"};
  return text.substr(start + 1, end - start - 1);
}

}  // namespace

Options read_config_file(const std::string& path, std::span<const OptionSpec> known) {
  const std::string text = to_utf8(read_bytes(path));
  if (text.find('\0') != std::string::npos) throw UsageError{path + " is not text: save it as UTF-8"};

  Options given;
  unsigned number = 0;
  for (const std::string& whole_line : lines_of(text)) {
    const std::string origin = fmt::format("{}:{}: ", path, ++number);
    const std::string line = boost::trim_copy(whole_line);
    if (line.empty() || line.starts_with('#')) continue;
    const std::size_t equals = line.find('=');
    if (equals == std::string::npos)
      throw UsageError{fmt::format("{}'{}' is not of the form NAME = VALUE", origin, line)};

    const std::string name = boost::trim_copy(line.substr(0, equals));
    const auto spec = std::ranges::find(known, name, &OptionSpec::name);
    if (spec == known.end()) {
      std::string names;
      for (const OptionSpec& each : known) names += fmt::format("{}{}", names.empty() ? "" : ", ", each.name);
      throw UsageError{fmt::format("{}there is no setting '{}': use one of {}", origin, name, names)};
    }
    const Option option{.name = name, .value = value_in(line.substr(equals + 1), origin), .origin = origin};
    if (!spec->may_repeat && given.find(name) != nullptr) option.complain("is given twice: keep one");
    if (option.value.empty()) option.complain("is empty");
    given.add(option);
  }
  return given;
}

}  // namespace rocemu::command
