// What the analysis has to say about a capture, in sentences.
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
  /// A frame was harmed on its way.
  kDamage,
  /// Trouble that the protocol provides for.
  kEvent,
  /// About the capture, or about a habit of one implementation.
  kNote,
};

/// In the order of their severities.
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
/// With three digits and a unit.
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
  /// For violations and damage.
  std::string expected;
  std::string seen;
  /// What replay's engine made of it.
  std::string engine;
  /// Packets that the capture has missed would explain it too.
  bool needs_complete_capture = false;

  Severity severity() const { return severity_of(kind); }
  Finding& expected_and_seen(std::string_view wanted, std::string_view found);
  /// All of it, from "Frame N:" on.
  std::string text() const;
};

class Findings {
 public:
  /// Any more of one kind are only counted.
  static constexpr std::uint64_t kMostOfOneKind = 1000;

  /// A frame is blamed for one violation at most.
  template <typename... Arguments>
  Finding& add(Kind kind, FindingLocation location, fmt::format_string<Arguments...> what,
               Arguments&&... arguments) {
    Finding& finding = make(kind, location);
    if (&finding != &discarded_) finding.what = fmt::format(what, std::forward<Arguments>(arguments)...);
    return finding;
  }

  Finding& last_violation() { return *last_violation_; }
  /// Turns a violation that needs a complete capture into a note, or all of those.
  void downgrade(Finding& finding);
  void downgrade_inconclusive();
  /// The gravest first, and then by frame. Nothing is added after this.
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
