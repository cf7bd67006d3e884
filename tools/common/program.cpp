#include "tools/common/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <nlohmann/json.hpp>
#include <utility>

namespace rocemu::clients {
namespace {

constexpr int kExitFinding = 1;
constexpr int kExitUsage = 2;

std::vector<OptionSpec> options_of(const Program& program) {
  std::vector<OptionSpec> specs{program.options.begin(), program.options.end()};
  specs.push_back({"json", nullptr, "print the report as JSON"});
  specs.push_back({"help,h", nullptr, "show this help"});
  return specs;
}

/// Stores each operand as an option, under the name that the program has for its position.
Options with_operands(const Program& program, ParsedArguments parsed) {
  if (parsed.operands.size() > program.operands.size()) {
    throw UsageError{fmt::format("unexpected '{}'; see `{} --help`", parsed.operands[program.operands.size()],
                                 program.name)};
  }
  for (std::size_t index = 0; index < parsed.operands.size(); ++index)
    parsed.options.add({program.operands[index], parsed.operands[index]});
  return std::move(parsed.options);
}

}  // namespace

int run_program(const Program& program, int argc, char** argv) {
  try {
    const std::vector<OptionSpec> specs = options_of(program);
    const std::array groups{OptionGroup{"Options", specs}};
    const std::vector<std::string> arguments{argv + 1, argv + argc};
    const Options options = with_operands(program, parse_arguments(arguments, groups, program.name));
    if (options.has("help")) {
      std::cout << program.synopsis << '\n' << option_table(groups) << "\nExample:\n" << program.example;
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

void print_report(const Statistics& report, const Options& options, std::ostream& out) {
  nlohmann::ordered_json json;
  for (const auto& [name, value] : report) {
    const auto* count = std::get_if<std::uint64_t>(&value);
    if (options.has("json")) {
      auto& entry = json[nlohmann::ordered_json::json_pointer{"/" + name}];
      std::visit([&](auto number) { entry = number; }, value);
    } else if (count != nullptr) {
      out << fmt::format("{:<24}{:>16}\n", name, *count);
    } else {
      out << fmt::format("{:<24}{:>16.3f}\n", name, std::get<double>(value));
    }
  }
  if (options.has("json")) out << json.dump(2) << '\n';
}

void say(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  std::cerr << fmt::format("{}: {}\n", program_invocation_short_name, text);
}

}  // namespace rocemu::clients
