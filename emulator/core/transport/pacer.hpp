// Keeps one QP's frames to a rate. Acknowledgements are never held back.
#pragma once

#include <utility>

#include "emulator/abi/qp.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class Pacer {
 public:
  /// The lower of the two rates applies. `static_rate` is an `ibv_rate`.
  void set_rate(abi::RateLimit limit, std::uint16_t static_rate);

  /// Sets DCQCN's rate in bit/s, or zero for none. It applies beside the other two, and allows shorter
  /// bursts.
  void set_congested_rate(double rate);
  void begin_turn(const FrameBatch& batch, Time now) {
    now_ = now;
    charged_ = batch.bytes();
    idle_until_ = std::exchange(resume_at_, kNever) == kNever ? now : now - kMostLateness;
  }
  bool is_limiting() const { return kbps_ != 0; }
  /// How many more frames the QP may add to the batch.
  std::size_t room_in(const FrameBatch& batch, std::uint32_t mtu) {
    return kbps_ == 0 ? batch.room() : paced_room_in(batch, mtu);
  }
  /// Charges the frames that the QP has added to the batch since the last charge.
  void charge(const FrameBatch& batch);

  /// When a QP that was given no room in its last turn should have another.
  Time resume_at() const { return resume_at_; }

 private:
  /// A QP whose turn comes this much late does not lose by it.
  static constexpr Time kMostLateness = std::chrono::microseconds{200};

  std::size_t paced_room_in(const FrameBatch& batch, std::uint32_t mtu);
  void apply_rates();
  Time time_for(std::uint64_t bytes) const { return Time{bytes * 8'000'000 / kbps_}; }

  std::uint64_t limit_kbps_ = 0;
  std::uint64_t congested_kbps_ = 0;
  /// The lower of the two rates above that are not zero.
  std::uint64_t kbps_ = 0;
  std::uint32_t burst_bytes_ = 0;
  /// When all that was sent would have left, at the rate.
  Time busy_until_{};
  Time now_{};
  /// The QP cannot make up for time before this that it left unused.
  Time idle_until_{};
  Time resume_at_ = kNever;
  std::size_t charged_ = 0;
};

}  // namespace rocemu::transport
