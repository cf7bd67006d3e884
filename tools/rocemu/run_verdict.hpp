// Collects what the processes of one `rocemu run` report, and decides whether the run has passed.
#pragma once

#include <set>
#include <string>

#include "emulator/os/json.hpp"
#include "tools/rocemu/check_options.hpp"
#include "tools/rocemu/output_file.hpp"
#include "tools/rocemu/symbols.hpp"

namespace rocemu::command {

class RunVerdict {
 public:
  /// This opens the JSON file, so that a bad path fails before the command has run. `seed` is the daemon's.
  RunVerdict(CheckOptions options, std::uint64_t seed, bool is_quiet);

  abi::RunId id() const { return id_; }
  /// The value of ROCEMU_RUN for the command.
  std::string variable(const std::string& socket) const;

  /// Takes a record of the daemon's trace, and prints it if it is a new finding.
  void take(const Json& record);
  /// True once the record has come that ends the run's trace.
  bool has_all_records() const { return !traffic_.is_null(); }
  /// Prints the outcome, writes the JSON file, and returns the status for `run`.
  int conclude(int command_status) const;

 private:
  void take_finding(const Json& record);
  Json stacks_of(const Json& record);
  std::size_t count_findings(std::string_view severity) const;
  /// What the run has not met, in words. Empty if it has met everything.
  std::string shortfall() const;

  CheckOptions options_;
  bool is_quiet_;
  abi::RunId id_;
  std::uint64_t seed_;
  std::optional<OutputFile> json_file_;
  Symbols symbols_;
  /// Each process reports a place once, and the compiler may have made several places of one line.
  std::set<std::string> seen_;
  Json findings_ = Json::array();
  Json calls_ = Json::array();
  /// Their signals.
  Json crashes_ = Json::array();
  Json failed_calls_ = Json::array();
  Json traffic_;
  bool has_lost_records_ = false;
};

}  // namespace rocemu::command
