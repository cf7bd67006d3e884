// The result of `inspect` or `replay`, and the forms in which it is given.
#pragma once

#include <ostream>

#include "emulator/capture/analysis/connections.hpp"
#include "emulator/capture/replay/replayer.hpp"

namespace rocemu::report {

/// What came of sending requests to a live QP.
struct LiveOutcome {
  std::string source;
  std::string destination;
  /// The captured flow that was sent, or null if there was none.
  const analysis::Flow* flow = nullptr;
  std::uint64_t sent = 0;
  /// The packets that were sent with zeros for what the capture has cut off.
  std::uint64_t padded = 0;
  std::uint64_t responses = 0;
  std::uint64_t naks = 0;
  /// Why the QP has not taken everything. Empty if it has, or if it does not answer by design.
  std::string failure;
};

struct CaptureReport {
  /// The name as the user gave it, which need not be UTF-8.
  std::string file_name;
  const analysis::Analyser& analyser;
  analysis::ConnectionList connections{analyser};
  /// For `replay`.
  std::optional<replay::Coverage> coverage;
  std::optional<LiveOutcome> live;

  const analysis::Totals& totals() const { return analyser.totals(); }
  const analysis::Findings& findings() const { return analyser.findings(); }
};

/// Long lists are cut short unless `complete` is set.
void write_text(std::ostream& out, const CaptureReport& report, bool complete);

/// Prints one object piece by piece, so that no list has to be held.
class JsonWriter {
 public:
  explicit JsonWriter(std::ostream& out) : out_{out} {}

  // Values are JSON text.
  void add_field(std::string_view name, std::string_view value);
  /// Nothing is printed before its first item or its end, so that an early error leaves no output.
  void start_list(std::string_view name);
  void add_item(std::string_view value);
  void finish();

 private:
  void start_field(std::string_view name);
  void end_list();

  std::ostream& out_;
  bool has_fields_ = false;
  /// Empty outside a list.
  std::string list_name_;
  bool has_items_ = false;
};

/// Adds the report's fields, and finishes the object.
void write_json(JsonWriter& out, const CaptureReport& report);

}  // namespace rocemu::report
