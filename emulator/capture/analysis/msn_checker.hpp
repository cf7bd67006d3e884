// Holds a responder's MSNs against the messages that were counted. A capture that starts late does not show
// how many came before, so that offset is learned, and one wrong MSN must not spoil it.
#pragma once

#include <functional>
#include <optional>

#include "wire/psn.hpp"

namespace rocemu::analysis {

class MsnJudge {
 public:
  struct Claim {
    std::uint64_t frame = 0;
    wire::Psn psn;
    std::uint32_t msn = 0;
    /// The counts of messages that the protocol allows it to stand for.
    std::uint32_t least = 0;
    std::uint32_t most = 0;

    std::uint32_t offset() const { return (msn - least) & wire::kMask24; }
    bool fits(std::uint32_t base) const { return ((offset() - base) & wire::kMask24) <= most - least; }
  };

  /// Gets a wrong claim, which may be an earlier one, and the offset that it should have had.
  using Blame = std::function<void(const Claim&, std::uint32_t offset)>;

  explicit MsnJudge(Blame blame) : blame_{std::move(blame)} {}

  /// The count is known to start with the QP.
  void start_from_zero() { support_ = kTrusted; }
  /// False unless the claim is right, as far as is known now.
  bool judge(const Claim& claim);
  /// The count has lost step, or has come to its end.
  void start_again();

  /// A QP counts from zero, which is the best guess until a response shows otherwise.
  std::uint32_t offset() const { return offset_; }
  bool has_offset() const { return support_ > 0; }

 private:
  static constexpr unsigned kTrusted = 2;

  bool judge_exact(const Claim& claim);
  void trust(std::uint32_t offset);

  Blame blame_;
  std::uint32_t offset_ = 0;
  std::uint32_t earlier_offset_ = 0;
  unsigned support_ = 0;
  /// The claim that the offset was taken from.
  Claim first_;
  /// The last claim, if it disagreed. It has been blamed if the offset is trusted.
  std::optional<Claim> dissent_;
  /// A claim with some freedom, from before the offset was trusted.
  std::optional<Claim> unchecked_;
};

}  // namespace rocemu::analysis
