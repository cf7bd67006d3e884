#include "emulator/capture/analysis/msn_checker.hpp"

#include <utility>

namespace rocemu::analysis {

bool MsnJudge::judge(const Claim& claim) {
  if (claim.least == claim.most) return judge_exact(claim);
  if (support_ < kTrusted) {
    if (!unchecked_) unchecked_ = claim;
    return false;
  }
  // The responder may just have skipped a number, which has been blamed once.
  if (claim.fits(offset_) || (dissent_ && claim.fits(dissent_->offset()))) return claim.fits(offset_);
  blame_(claim, offset_);
  return false;
}

bool MsnJudge::judge_exact(const Claim& claim) {
  const std::uint32_t offset = claim.offset();
  if (support_ == 0) {
    first_ = claim;
    offset_ = offset;
    support_ = 1;
    if (offset == earlier_offset_) trust(offset);
    return true;
  }

  const std::optional<Claim> dissent = std::exchange(dissent_, std::nullopt);
  const bool is_trusted = support_ >= kTrusted;
  if (offset == offset_) {
    if (dissent && !is_trusted) blame_(*dissent, offset);
    trust(offset);
    return true;
  }
  if (is_trusted && dissent && offset == dissent->offset()) {
    offset_ = offset;
  } else if (!is_trusted && (offset == earlier_offset_ || (dissent && offset == dissent->offset()))) {
    blame_(first_, offset);
    trust(offset);
  } else {
    if (is_trusted || dissent) blame_(is_trusted ? claim : *dissent, offset_);
    dissent_ = claim;
  }
  return false;
}

void MsnJudge::trust(std::uint32_t offset) {
  offset_ = offset;
  support_ = kTrusted;
  const std::optional<Claim> unchecked = std::exchange(unchecked_, std::nullopt);
  if (unchecked && !unchecked->fits(offset)) blame_(*unchecked, offset);
}

void MsnJudge::start_again() {
  if (dissent_ && support_ < kTrusted) blame_(*dissent_, offset_);
  earlier_offset_ = offset_;
  support_ = 0;
  dissent_.reset();
  unchecked_.reset();
}

}  // namespace rocemu::analysis
