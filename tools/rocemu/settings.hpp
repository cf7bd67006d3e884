// Named values from the command line or a config file, each with where it came from.
#pragma once

#include <charconv>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rocemu::command {

struct OptionSpec {
  const char* name;
  /// Null for an option that takes no value.
  const char* value_name;
  const char* help;
  bool may_repeat = false;
};

/// In decimal, or in hexadecimal after "0x" as reports print it.
template <std::unsigned_integral T>
std::optional<T> parse_number(std::string_view text) {
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  T number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + (is_hex ? 2 : 0), end, number, is_hex ? 16 : 10);
  return error == std::errc{} && stop == end ? std::optional{number} : std::nullopt;
}

struct Setting {
  std::string name;
  std::string value;
  /// "FILE:LINE: ", or nothing for the command line.
  std::string origin;

  /// The message starts with the origin and the option's name.
  [[noreturn]] void complain(std::string_view complaint) const;
  [[noreturn]] void must_be(std::string_view expected) const;

  template <typename IsValid>
  unsigned number(std::string_view expected, IsValid is_valid) const {
    const std::optional<unsigned> result = parse_number<unsigned>(value);
    if (!result || !is_valid(*result)) must_be(expected);
    return *result;
  }
};

class Settings {
 public:
  /// Throws if the value is empty.
  void add(Setting setting);
  /// An option that is already here hides all the other's values for it.
  void fill_in_from(const Settings& other);

  /// Null if it is not given.
  const Setting* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  /// For an option with no value, which a config file sets to yes or no. Throws for anything else.
  bool is_on(std::string_view name) const;
  std::span<const Setting> all(std::string_view name) const;
  std::optional<std::string> text(std::string_view name) const;

 private:
  std::map<std::string, std::vector<Setting>, std::less<>> by_name_;
};

/// Lines of `NAME = VALUE`. Throws with the file, the line and what is wrong with it.
Settings read_config_file(const std::string& path, std::span<const OptionSpec> known);

}  // namespace rocemu::command
