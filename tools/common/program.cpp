#include "tools/common/program.hpp"

#include <fmt/core.h>

#include <boost/program_options.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

namespace rocemu::clients {
namespace {

namespace po = boost::program_options;

constexpr int kExitFinding = 1;
constexpr int kExitUsage = 2;
constexpr unsigned kHelpWidth = 100;

po::options_description describe_options(const Program& program) {
  po::options_description described{"Options", kHelpWidth};
  auto add = described.add_options();
  for (const auto& [name, value, meaning] : program.options) {
    if (value == nullptr) {
      add(name, meaning);
    } else {
      add(name, po::value<std::string>()->value_name(value), meaning);
    }
  }
  add("json", "print the report as JSON")("help,h", "show this help");
  return described;
}

Options parse_arguments(const Program& program, int argc, char** argv) try {
  const po::options_description described = describe_options(program);
  // A script that relied on an abbreviation would break when an option is added.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  Options options;
  std::size_t operands = 0;
  for (const po::option& given :
       po::command_line_parser{argc, argv}.options(described).style(style).run().options) {
    const std::string value = given.value.empty() ? "" : given.value.front();
    const bool is_operand = given.string_key.empty();
    if (is_operand && operands == program.operands.size()) throw po::error{"unexpected '" + value + "'"};
    if (!options.values.emplace(is_operand ? program.operands[operands++] : given.string_key, value).second) {
      throw po::error{"--" + given.string_key + " is given twice"};
    }
  }
  return options;
} catch (const po::error& error) {
  throw UsageError{fmt::format("{}; see `{} --help`", error.what(), program.name)};
}

}  // namespace

int run_program(const Program& program, int argc, char** argv) {
  try {
    const Options options = parse_arguments(program, argc, argv);
    if (options.has("help")) {
      std::cout << program.synopsis << '\n' << describe_options(program) << "\nExample:\n" << program.example;
    } else {
      program.run(options);
    }
    if (!std::cout.flush()) throw std::runtime_error{"cannot write to standard output"};
    return 0;
  } catch (const UsageError& error) {
    say(error.what());
    return kExitUsage;
  } catch (const std::exception& error) {
    say(error.what());
    return kExitFinding;
  }
}

void print_report(const Report& report, const Options& options) {
  nlohmann::ordered_json json;
  for (const auto& [name, value] : report) {
    const auto* count = std::get_if<std::uint64_t>(&value);
    if (options.has("json")) {
      auto& entry = json[nlohmann::ordered_json::json_pointer{"/" + name}];
      std::visit([&](auto number) { entry = number; }, value);
    } else if (count != nullptr) {
      std::cout << fmt::format("{:<24}{:>16}\n", name, *count);
    } else {
      std::cout << fmt::format("{:<24}{:>16.3f}\n", name, std::get<double>(value));
    }
  }
  if (options.has("json")) std::cout << json.dump(2) << '\n';
}

void say(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  std::cerr << fmt::format("{}: {}\n", program_invocation_short_name, text);
}

}  // namespace rocemu::clients
