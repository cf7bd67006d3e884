// Tells a packet that the capture saw twice, at a mirror port or on two interfaces, from one that was sent
// twice. Either mistake only changes the figures: both are legal.
#pragma once

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

class Doubles {
 public:
  /// `flow` may be null.
  bool is_duplicate(const Flow* flow, const CapturedPacket& packet);
  /// The peer has given this flow a reason to repeat itself.
  void expect_repetition(const Flow& flow, std::uint64_t frame) { state_of(&flow).prompted_at = frame; }

 private:
  static constexpr std::size_t kRemembered = 512;
  static constexpr std::size_t kBuckets = 16 * kRemembered;

  struct Original {
    std::uint64_t fingerprint = 0;
    std::uint64_t frame = 0;
    Time time{};
    /// Among the packets of its flow.
    std::uint64_t ordinal = 0;
    /// The serial number of the original before it in the same bucket.
    std::uint64_t previous = 0;
    std::uint32_t vantage = 0;
    bool has_double = false;
  };

  struct FlowState {
    std::uint64_t originals = 0;
    std::uint64_t last_doubled = 0;
    std::uint64_t prompted_at = 0;
  };

  FlowState& state_of(const Flow* flow);
  Original* find(std::uint64_t fingerprint);
  bool is_copy_of(const Original& original, const FlowState& state, const CapturedPacket& packet) const;

  /// A ring, by serial number, with a chain through each bucket.
  std::vector<Original> originals_{kRemembered};
  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(kBuckets);
  std::uint64_t serial_ = kRemembered;
  std::vector<FlowState> states_;
  bool has_seen_doubles_ = false;
};

}  // namespace rocemu::analysis
