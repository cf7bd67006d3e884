// Tells a packet that the capture recorded twice, at a mirror port or on two interfaces, from one that was
// sent twice. A mistake either way only changes the figures, since both are legal.
#pragma once

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

class DuplicateFilter {
 public:
  /// `flow` may be null.
  bool is_duplicate(const Flow* flow, const CapturedPacket& packet);
  /// The peer has given this flow a reason to send again, so a repeat of an earlier packet is a
  /// retransmission.
  void expect_retransmission(const Flow& flow, std::uint64_t frame) {
    state_of(&flow).retry_trigger_frame = frame;
  }

 private:
  static constexpr std::size_t kRemembered = 512;
  static constexpr std::size_t kBuckets = 16 * kRemembered;

  struct Original {
    std::uint64_t fingerprint = 0;
    std::uint64_t frame = 0;
    Time time{};
    /// The packet's number among the originals of its flow.
    std::uint64_t ordinal = 0;
    /// The serial number of the original before it in the same bucket.
    std::uint64_t previous = 0;
    std::uint32_t capture_point = 0;
    bool has_duplicate = false;
  };

  struct FlowState {
    std::uint64_t originals = 0;
    std::uint64_t last_duplicated = 0;
    std::uint64_t retry_trigger_frame = 0;
  };

  FlowState& state_of(const Flow* flow);
  Original* find(std::uint64_t fingerprint);
  bool is_copy_of(const Original& original, const FlowState& state, const CapturedPacket& packet) const;

  /// A hash table of recent packets: a ring indexed by serial number, with a chain through each bucket.
  std::vector<Original> originals_{kRemembered};
  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(kBuckets);
  std::uint64_t serial_ = kRemembered;
  std::vector<FlowState> states_;
  bool has_seen_duplicates_ = false;
};

}  // namespace rocemu::analysis
