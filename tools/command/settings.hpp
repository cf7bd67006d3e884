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
  const char* value_name;
  const char* help;
  bool may_repeat = false;
};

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
    unsigned result = 0;
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, result);
    if (error != std::errc{} || stop != end || !is_valid(result)) must_be(expected);
    return result;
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
  std::span<const Setting> all(std::string_view name) const;
  std::optional<std::string> text(std::string_view name) const;

 private:
  std::map<std::string, std::vector<Setting>, std::less<>> by_name_;
};

/// Lines of `NAME = VALUE`. Throws with the file, the line and what is wrong with it.
Settings read_config_file(const std::string& path, std::span<const OptionSpec> known);

}  // namespace rocemu::command
