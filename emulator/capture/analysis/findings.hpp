// The findings of an analysis: violations, damage, events and notes, each as a sentence about a frame.
#pragma once

#include <array>
#include <deque>
#include <string>
#include <unordered_set>

#include "wire/format.hpp"
#include "wire/time.hpp"

namespace rocemu::analysis {

struct Flow;

enum class Severity : std::uint8_t {
  /// A peer broke the protocol.
  kViolation,
  /// A frame was corrupted on its way.
  kDamage,
  /// Trouble that the protocol provides for.
  kEvent,
  /// A fault of the capture, or a known habit of one implementation.
  kNote,
};

/// The kinds are grouped by severity, which `severity_of` depends on.
enum class Kind : std::uint8_t {
  kWrongPsn,
  kWrongMsn,
  kUnsentAcknowledged,
  kBadOpcode,
  kBadLength,
  kBadHeader,
  kChangedRetransmission,
  kChangedAtomicResult,
  kWrongData,
  kEngineDisagrees,

  kBadIcrc,
  kMalformed,

  kGap,
  kResponseGap,
  kSuspectedLoss,
  kSequenceNak,
  kRnrNak,
  kFatalNak,
  kRetransmission,
  kUnanswered,
  kEcn,
  kCnp,
  kMigration,
  kCmRefusal,
  kCmRetry,
  kCmUnanswered,

  kFileCut,
  kSnapLength,
  kUnknownLink,
  kDoubled,
  kOneDirection,
  kMidMessage,
  kCaptureGap,
  kCaptureOrder,
  kGuessedPair,
  kForeignOpcode,
  kSoftRoce,
  kChangedData,
};

inline constexpr std::size_t kKindCount = static_cast<std::size_t>(Kind::kChangedData) + 1;

constexpr Severity severity_of(Kind kind) {
  if (kind < Kind::kBadIcrc) return Severity::kViolation;
  if (kind < Kind::kGap) return Severity::kDamage;
  return kind < Kind::kFileCut ? Severity::kEvent : Severity::kNote;
}

std::string_view describe(Severity severity);
std::string_view describe(Kind kind);
/// A duration with three digits and a unit, such as "1.25 ms".
std::string describe_duration(Time duration);
/// "1 packet" or "2 packets".
std::string counted(std::uint64_t count, std::string_view noun);

struct FindingLocation {
  /// Null for what concerns the whole capture.
  const Flow* flow = nullptr;
  std::uint64_t frame = 0;
  /// The other frame that the sentence is about, or zero.
  std::uint64_t related_frame = 0;
};

struct Finding : FindingLocation {
  Kind kind{};
  std::string what;
  /// Only violations and damage have these two.
  std::string expected;
  std::string seen;
  /// How `replay`'s own requester or responder reacted to the frame.
  std::string engine;
  /// The violation holds only if the capture has missed no packet.
  bool needs_complete_capture = false;

  Severity severity() const { return severity_of(kind); }
  Finding& expected_and_seen(std::string_view wanted, std::string_view found);
  /// The whole text, from "Frame N:" on.
  std::string text() const;
};

class Findings {
 public:
  /// Any more findings of one kind are only counted.
  static constexpr std::uint64_t kMaxOfOneKind = 1000;

  /// A frame is blamed for one violation at most. A finding that is not kept is still returned, as a dummy.
  template <typename... Arguments>
  Finding& add(Kind kind, FindingLocation location, fmt::format_string<Arguments...> what,
               Arguments&&... arguments) {
    Finding& finding = make(kind, location);
    if (&finding != &discarded_) finding.what = fmt::format(what, std::forward<Arguments>(arguments)...);
    return finding;
  }

  Finding& last_violation() { return *last_violation_; }
  /// These turn a violation that needs a complete capture into a note.
  void downgrade(Finding& finding);
  void downgrade_inconclusive();
  /// Sorts by severity, and then by frame. Nothing may be added after this.
  void sort();

  const std::deque<Finding>& kept() const { return kept_; }
  std::uint64_t count(Kind kind) const { return counts_.at(static_cast<std::size_t>(kind)); }
  std::uint64_t count(Severity severity) const;

 private:
  Finding& make(Kind kind, FindingLocation location);

  std::deque<Finding> kept_;
  std::array<std::uint64_t, kKindCount> counts_{};
  std::unordered_set<std::uint64_t> blamed_frames_;
  Finding discarded_;
  Finding* last_violation_ = &discarded_;
};

}  // namespace rocemu::analysis
