// The options of all the project's programs: a thin wrapper on Boost.Program_options.
//
// Boost splits the command line and lays out the help. Values stay text until a program reads them, so that
// an error can name the option, say what it must be, and give its line if it came from a config file.
#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace rocemu {

/// The user has asked for something that cannot be done. The message is one line.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Both ends are included.
struct NumberRange {
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;
};

/// Reads a count or a size: decimal, with an optional K, M or G for powers of 1024. Otherwise it throws a
/// `UsageError`, in which `what` names the value.
std::uint64_t parse_number(std::string_view text, std::string_view what, NumberRange range = {});

/// Reads decimal, or hexadecimal after "0x", which is how reports print QP numbers and keys.
template <std::unsigned_integral T>
std::optional<T> parse_unsigned(std::string_view text) {
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  T number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + (is_hex ? 2 : 0), end, number, is_hex ? 16 : 10);
  return error == std::errc{} && stop == end ? std::optional{number} : std::nullopt;
}

/// The items of a list, including the empty ones. They point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

/// An option that a program accepts.
struct OptionSpec {
  /// A short form may follow a comma, as in "port,p".
  const char* name;
  /// Null for an option that takes no value.
  const char* value_name;
  const char* help;
  bool may_repeat = false;
};

/// Options that the help lists under one title.
struct OptionGroup {
  const char* title;
  std::span<const OptionSpec> options;
};

/// An option that was given. On the command line, one that takes no value gets the value "yes".
struct Option {
  std::string name;
  std::string value;
  /// "FILE:LINE: " for a config file, and otherwise empty.
  std::string origin{};

  // Both throw a `UsageError` that starts with the origin and the option's name.
  [[noreturn]] void complain(std::string_view complaint) const;
  [[noreturn]] void must_be(std::string_view expected) const;

  template <typename IsValid>
  unsigned number(std::string_view expected, IsValid is_valid) const {
    const std::optional<unsigned> result = parse_unsigned<unsigned>(value);
    if (!result || !is_valid(*result)) must_be(expected);
    return *result;
  }
};

/// The options that were given, by name. Where a name has several values, all but `all` read the first.
class Options {
 public:
  Options() = default;
  Options(std::initializer_list<Option> options);

  void add(Option option);
  /// Takes the other's values for the names that have none here.
  void fill_in_from(const Options& other);

  std::vector<std::string> names() const;
  std::span<const Option> all(std::string_view name) const;
  /// Null if the option is not given.
  const Option* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  /// For an option that takes no value, and that a config file sets to yes or no. Throws for anything else.
  bool is_on(std::string_view name) const;
  std::optional<std::string> optional_text(std::string_view name) const;
  std::string text(std::string_view name, const std::string& fallback = "") const;
  /// Reads the value, or else the fallback, with `parse_number`.
  std::uint64_t number(std::string_view name, NumberRange range = {}, const std::string& fallback = "") const;

 private:
  std::map<std::string, std::vector<Option>, std::less<>> by_name_;
};

struct ParsedArguments {
  Options options;
  /// The words that belong to no option.
  std::vector<std::string> operands;
};

/// Throws a `UsageError` that points to the help of `program`.
ParsedArguments parse_arguments(std::span<const std::string> arguments, std::span<const OptionGroup> groups,
                                std::string_view program);

/// The table of options for `--help`. There must be at least one group.
std::string option_table(std::span<const OptionGroup> groups);

}  // namespace rocemu
