// How a case ends, and what is kept of it for the reports.
#pragma once

#include <deque>
#include <stdexcept>
#include <string>
#include <vector>

#include "wire/format.hpp"
#include "wire/time.hpp"

namespace rocemu::conformance {

/// The peer has broken the case's rule.
struct CaseFailure : std::runtime_error {
  CaseFailure(const std::string& expected_text, const std::string& seen_text)
      : std::runtime_error{fmt::format("expected {}, and saw {}", expected_text, seen_text)},
        expected{expected_text},
        seen{seen_text} {}

  std::string expected;
  std::string seen;
};

/// The case needs something that the peer or the link does not have. The text is the reason.
struct CaseSkip : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// `subject` is a phrase such as "the MSN", which the value can follow.
template <typename Value>
void expect_equal(std::string_view subject, const Value& expected, const std::type_identity_t<Value>& seen) {
  if (expected != seen)
    throw CaseFailure{fmt::format("{} {}", subject, expected), fmt::format("{} {}", subject, seen)};
}

inline std::string in_microseconds(Time time) {
  return fmt::format("{:.3f} us", std::chrono::duration<double, std::micro>{time}.count());
}

/// One row of a ladder diagram.
struct CaseStep {
  enum class Kind : std::uint8_t { kToPeer, kFromPeer, kAtHost };

  Kind kind{};
  Time time{};
  std::string text;
  /// Empty for what happens at the peer's host.
  std::vector<std::byte> frame{};
};

enum class CaseOutcome : std::uint8_t { kPass, kNote, kSkip, kFail };

constexpr std::string_view describe(CaseOutcome outcome) {
  return std::array{"pass", "note", "skip", "fail"}.at(static_cast<std::size_t>(outcome));
}

struct CaseResult {
  CaseOutcome outcome{};
  /// The failure, the reason for the skip, or the notes.
  std::string message{};
  std::string expected{};
  std::string seen{};
  /// The peer has no host and serves no reads, so what it did to its memory could not be seen.
  bool is_memory_unchecked = false;
  /// By the port's clock.
  Time duration{};
  /// The last steps, if there were many.
  std::deque<CaseStep> steps{};
};

}  // namespace rocemu::conformance
