#include "emulator/capture/analysis/msn_checker.hpp"

#include <string>
#include <utility>

namespace rocemu::analysis {
namespace {

/// A range of MSNs that is wider than this is described by its upper end alone.
constexpr std::uint32_t kWidestPrintedRange = 4096;

}  // namespace

bool MsnChecker::check(const MsnSample& sample) {
  if (sample.is_exact()) return check_exact(sample);
  if (!is_confirmed()) {
    if (!unchecked_) unchecked_ = sample;
    return false;
  }
  if (sample.fits(offset_)) return true;
  // The responder may just have skipped a number, and that has been reported once.
  if (!outlier_ || !sample.fits(outlier_->offset())) report(sample, offset_);
  return false;
}

bool MsnChecker::check_exact(const MsnSample& sample) {
  const std::uint32_t offset = sample.offset();
  if (!has_offset()) {
    first_ = sample;
    offset_ = offset;
    confidence_ = Confidence::kOneSample;
    if (offset == offset_before_restart_) confirm(offset);
    return true;
  }

  const std::optional<MsnSample> outlier = std::exchange(outlier_, std::nullopt);
  if (offset == offset_) {
    if (outlier && !is_confirmed()) report(*outlier, offset);
    confirm(offset);
    return true;
  }
  const bool agrees_with_outlier = outlier && offset == outlier->offset();
  if (is_confirmed() && agrees_with_outlier) {
    offset_ = offset;
  } else if (!is_confirmed() && (offset == offset_before_restart_ || agrees_with_outlier)) {
    report(first_, offset);
    confirm(offset);
  } else {
    if (is_confirmed() || outlier) report(is_confirmed() ? sample : *outlier, offset_);
    outlier_ = sample;
  }
  return false;
}

void MsnChecker::confirm(std::uint32_t offset) {
  offset_ = offset;
  confidence_ = Confidence::kConfirmed;
  const std::optional<MsnSample> unchecked = std::exchange(unchecked_, std::nullopt);
  if (unchecked && !unchecked->fits(offset)) report(*unchecked, offset);
}

void MsnChecker::restart() {
  if (outlier_ && !is_confirmed()) report(*outlier_, offset_);
  offset_before_restart_ = offset_;
  confidence_ = Confidence::kNone;
  outlier_.reset();
  unchecked_.reset();
}

void MsnChecker::report(const MsnSample& sample, std::uint32_t offset) {
  const std::uint32_t least = (sample.least + offset) & wire::kMask24;
  const std::uint32_t most = (sample.most + offset) & wire::kMask24;
  std::string expected =
      least == most ? fmt::format("MSN {}", most) : fmt::format("MSN {} to {}", least, most);
  if (sample.most - sample.least > kWidestPrintedRange) expected = fmt::format("an MSN of at most {}", most);
  Finding& finding =
      findings_.add(Kind::kWrongMsn, {flow_.partner, sample.frame},
                    "the MSN from {} does not fit the messages up to PSN {}, so one of the two is wrong.",
                    flow_.receiver, sample.psn);
  finding.expected_and_seen(expected, fmt::format("MSN {}", sample.msn));
  // This response, or the one that gave the offset, may answer a duplicate and count later reads or atomics.
  // A capture that lacks packets need show neither.
  finding.needs_complete_capture = offset != 0 || !wire::Psn{sample.msn}.is_behind(wire::Psn{most});
}

}  // namespace rocemu::analysis
