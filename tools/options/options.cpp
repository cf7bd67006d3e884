#include "tools/options/options.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <boost/program_options.hpp>
#include <cstddef>
#include <sstream>
#include <utility>

namespace rocemu {
namespace {

namespace po = boost::program_options;

po::options_description describe_group(const OptionGroup& group) {
  constexpr unsigned kHelpWidth = 100;
  po::options_description described{group.title, kHelpWidth};
  auto add = described.add_options();
  for (const OptionSpec& spec : group.options) {
    if (spec.value_name == nullptr) {
      add(spec.name, spec.help);
      continue;
    }
    po::typed_value<std::string>* value = po::value<std::string>()->value_name(spec.value_name);
    add(spec.name, spec.may_repeat ? value->composing() : value, spec.help);
  }
  return described;
}

po::options_description describe_groups(std::span<const OptionGroup> groups) {
  po::options_description described = describe_group(groups.front());
  for (const OptionGroup& group : groups.subspan(1)) described.add(describe_group(group));
  return described;
}

}  // namespace

std::uint64_t parse_number(std::string_view text, std::string_view what, NumberRange range) {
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

void Option::complain(std::string_view complaint) const {
  throw UsageError{fmt::format("{}{} {}", origin.empty() ? "--" : origin, name, complaint)};
}

void Option::must_be(std::string_view expected) const {
  complain(fmt::format("must be {}, not '{}'", expected, value));
}

Options::Options(std::initializer_list<Option> options) {
  for (const Option& option : options) add(option);
}

void Options::add(Option option) {
  std::vector<Option>& values = by_name_[option.name];
  values.push_back(std::move(option));
}

void Options::fill_in_from(const Options& other) {
  by_name_.insert(other.by_name_.begin(), other.by_name_.end());
}

std::vector<std::string> Options::names() const {
  std::vector<std::string> names;
  names.reserve(by_name_.size());
  for (const auto& [name, values] : by_name_) names.push_back(name);
  return names;
}

std::span<const Option> Options::all(std::string_view name) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return {};
  return found->second;
}

const Option* Options::find(std::string_view name) const {
  const std::span<const Option> values = all(name);
  return values.empty() ? nullptr : &values.front();
}

bool Options::is_on(std::string_view name) const {
  const Option* option = find(name);
  if (option == nullptr) return false;
  const auto is_among = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(
        words, [&](const char* word) { return strcasecmp(word, option->value.c_str()) == 0; });
  };
  if (is_among({"yes", "true", "on", "1"})) return true;
  if (!is_among({"no", "false", "off", "0"})) option->must_be("yes or no");
  return false;
}

std::optional<std::string> Options::optional_text(std::string_view name) const {
  const Option* option = find(name);
  return option != nullptr ? std::optional{option->value} : std::nullopt;
}

std::string Options::text(std::string_view name, const std::string& fallback) const {
  return optional_text(name).value_or(fallback);
}

std::uint64_t Options::number(std::string_view name, NumberRange range, const std::string& fallback) const {
  return parse_number(text(name, fallback), fmt::format("--{}", name), range);
}

ParsedArguments parse_arguments(std::span<const std::string> arguments, std::span<const OptionGroup> groups,
                                std::string_view program) try {
  const po::options_description described = describe_groups(groups);
  // A script that relied on an abbreviation would break when an option is added.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  const po::parsed_options words = po::command_line_parser{std::vector(arguments.begin(), arguments.end())}
                                       .options(described)
                                       .style(style)
                                       .allow_unregistered()
                                       .run();
  ParsedArguments parsed;
  for (const po::option& word : words.options) {
    const std::string& name = word.string_key;
    if (word.unregistered) throw po::error{fmt::format("unknown option '{}'", word.original_tokens.front())};
    if (name.empty()) {
      parsed.operands.push_back(word.value.front());
      continue;
    }
    if (parsed.options.has(name) && !described.find(name, /*approx=*/false).semantic()->is_composing())
      throw po::error{fmt::format("--{} is given twice", name)};
    parsed.options.add({.name = name, .value = word.value.empty() ? "yes" : word.value.front()});
  }
  return parsed;
} catch (const po::error& error) {
  throw UsageError{fmt::format("{}; see `{} --help`", error.what(), program)};
}

std::string option_table(std::span<const OptionGroup> groups) {
  std::ostringstream table;
  table << describe_groups(groups);
  return table.str();
}

}  // namespace rocemu
