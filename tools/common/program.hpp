// What the test clients have in common as commands: arguments, help, the report and the exit status.
#pragma once

#include <iostream>
#include <span>
#include <variant>

#include "tools/options/options.hpp"

namespace rocemu::clients {

struct Program {
  const char* name;
  /// The help before the table of options, and after it.
  const char* synopsis;
  const char* example;
  /// The names under which arguments that are not options are stored, in order.
  std::span<const char* const> operands;
  std::span<const OptionSpec> options;
  void (*run)(const Options&);
};

/// Returns the exit status: 2 after a `UsageError`, 1 after another exception, and else 0.
int run_program(const Program& program, int argc, char** argv);

struct Statistic {
  /// A slash in the name nests the value in the JSON report.
  std::string name;
  std::variant<std::uint64_t, double> value;
};
using Statistics = std::vector<Statistic>;

void print_report(const Statistics& report, const Options& options, std::ostream& out = std::cout);
/// Prints one line on standard error. Control characters are replaced, since the text may come from a peer.
void say(std::string text);

}  // namespace rocemu::clients
