#include "emulator/capture/analysis/findings.hpp"

#include <cmath>
#include <utility>

namespace rocemu::analysis {

std::string_view describe(Severity severity) {
  constexpr auto kNames = std::to_array<std::string_view>({"violation", "damage", "event", "note"});
  return kNames.at(static_cast<std::size_t>(severity));
}

std::string_view describe(Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>({"wrong-psn",
                                                           "wrong-msn",
                                                           "ack-for-unsent",
                                                           "bad-opcode",
                                                           "bad-length",
                                                           "bad-header",
                                                           "changed-retransmission",
                                                           "changed-atomic-result",
                                                           "wrong-data",
                                                           "engine-disagrees",
                                                           "bad-icrc",
                                                           "malformed",
                                                           "gap",
                                                           "response-gap",
                                                           "suspected-loss",
                                                           "sequence-nak",
                                                           "rnr-nak",
                                                           "fatal-nak",
                                                           "retransmission",
                                                           "unanswered",
                                                           "ecn",
                                                           "cnp",
                                                           "migration",
                                                           "cm-refusal",
                                                           "cm-retry",
                                                           "cm-unanswered",
                                                           "file-cut",
                                                           "snap-length",
                                                           "unknown-link",
                                                           "doubled",
                                                           "one-direction",
                                                           "mid-message",
                                                           "capture-gap",
                                                           "capture-order",
                                                           "guessed-pair",
                                                           "foreign-opcode",
                                                           "soft-roce",
                                                           "changed-data"});
  static_assert(kNames.size() == kKindCount);
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string describe_duration(Time duration) {
  auto value = static_cast<double>(duration.count());
  for (const std::string_view unit : {"ns", "us", "ms"}) {
    if (std::abs(value) < 999.5) return fmt::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return std::abs(value) < 999.5 ? fmt::format("{:.3g} s", value) : fmt::format("{:.0f} s", value);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Finding& Finding::expected_and_seen(std::string_view wanted, std::string_view found) {
  expected = wanted;
  seen = found;
  return *this;
}

std::string Finding::text() const {
  std::string text = fmt::format("Frame {}: {}", frame, what);
  if (!expected.empty()) text += fmt::format(" Expected {}; seen {}.", expected, seen);
  if (needs_complete_capture && severity() == Severity::kViolation)
    text += " This holds if the capture misses no packet.";
  if (!engine.empty()) text += ' ' + engine;
  return text;
}

Finding& Findings::make(Kind kind, FindingLocation location) {
  const bool is_violation = severity_of(kind) == Severity::kViolation;
  if (is_violation) last_violation_ = &discarded_;
  if (is_violation && blamed_frames_.contains(location.frame)) return discarded_;
  if (++counts_.at(static_cast<std::size_t>(kind)) > kMaxOfOneKind) return discarded_;

  Finding& finding = kept_.emplace_back(Finding{location, kind});
  if (is_violation) {
    blamed_frames_.insert(location.frame);
    last_violation_ = &finding;
  }
  return finding;
}

void Findings::downgrade(Finding& finding) {
  if (&finding == &discarded_ || !finding.needs_complete_capture ||
      finding.severity() != Severity::kViolation)
    return;
  --counts_.at(static_cast<std::size_t>(std::exchange(finding.kind, Kind::kCaptureGap)));
  ++counts_.at(static_cast<std::size_t>(finding.kind));
  finding.what = "the capture probably lacks packets here, as it does elsewhere. Otherwise " + finding.what;
}

void Findings::downgrade_inconclusive() {
  for (Finding& finding : kept_) downgrade(finding);
}

void Findings::sort() {
  std::ranges::stable_sort(
      kept_, {}, [](const Finding& finding) { return std::pair{finding.severity(), finding.frame}; });
}

std::uint64_t Findings::count(Severity severity) const {
  std::uint64_t total = 0;
  for (std::size_t kind = 0; kind < kKindCount; ++kind)
    total += severity_of(static_cast<Kind>(kind)) == severity ? counts_.at(kind) : 0;
  return total;
}

}  // namespace rocemu::analysis
