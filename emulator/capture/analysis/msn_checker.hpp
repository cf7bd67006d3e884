// Checks a responder's MSNs against the number of messages in the capture.
//
// A capture that starts late does not show how many messages came before it. That offset is learned from the
// responses, in such a way that one wrong MSN does not spoil it.
#pragma once

#include <optional>

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

/// The MSN of one response, and the message counts that the protocol allows it to stand for.
struct MsnSample {
  std::uint64_t frame = 0;
  wire::Psn psn;
  std::uint32_t msn = 0;
  std::uint32_t least = 0;
  std::uint32_t most = 0;

  bool is_exact() const { return least == most; }
  std::uint32_t offset() const { return (msn - least) & wire::kMask24; }
  bool fits(std::uint32_t base) const { return ((offset() - base) & wire::kMask24) <= most - least; }
};

class MsnChecker {
 public:
  /// `flow` carries the requests. If the capture has its CM handshake, the offset is known to be zero.
  MsnChecker(const Flow& flow, Findings& findings)
      : flow_{flow},
        findings_{findings},
        confidence_{flow.cm_start_psn ? Confidence::kConfirmed : Confidence::kNone} {}

  /// False unless the sample is right, as far as is known. It may also report an earlier sample as wrong.
  bool check(const MsnSample& sample);
  /// The count of messages is lost or has ended, so the offset must be learned again.
  void restart();

  /// A QP counts from zero, which is the best guess until a response shows otherwise.
  std::uint32_t offset() const { return offset_; }
  bool has_offset() const { return confidence_ != Confidence::kNone; }

 private:
  enum class Confidence : std::uint8_t { kNone, kOneSample, kConfirmed };

  bool is_confirmed() const { return confidence_ == Confidence::kConfirmed; }
  bool check_exact(const MsnSample& sample);
  void confirm(std::uint32_t offset);
  /// `offset` is the one that the sample should have had.
  void report(const MsnSample& sample, std::uint32_t offset);

  const Flow& flow_;
  Findings& findings_;
  Confidence confidence_;
  std::uint32_t offset_ = 0;
  std::uint32_t offset_before_restart_ = 0;
  /// The sample that the offset was taken from.
  MsnSample first_;
  /// The last exact sample, if it disagreed. It has already been reported if the offset is confirmed.
  std::optional<MsnSample> outlier_;
  /// The first inexact sample that came before the offset was confirmed.
  std::optional<MsnSample> unchecked_;
};

}  // namespace rocemu::analysis
