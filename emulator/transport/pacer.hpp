// Keeps one QP's frames to a rate. Acknowledgements are never held back.
#pragma once

#include "emulator/abi/qp.hpp"
#include "emulator/transport/frame_batch.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class Pacer {
 public:
  /// The lower of the two rates applies. `static_rate` is an `ibv_rate`.
  void set_rate(abi::RateLimit limit, std::uint16_t static_rate);

  void begin_turn(const FrameBatch& batch, Time now) {
    now_ = now;
    charged_ = batch.bytes();
    resume_at_ = kNever;
  }
  /// How many more frames the QP may add to the batch.
  std::size_t room_in(const FrameBatch& batch, std::uint32_t mtu) {
    return kbps_ == 0 ? batch.room() : paced_room_in(batch, mtu);
  }
  /// For what the QP has added to the batch since it last asked.
  void charge(const FrameBatch& batch);

  /// When a QP that was given no room in its last turn should have another.
  Time deadline() const { return resume_at_; }
  void expire(Time now) {
    if (resume_at_ <= now) resume_at_ = kNever;
  }

 private:
  std::size_t paced_room_in(const FrameBatch& batch, std::uint32_t mtu);
  Time time_for(std::uint64_t bytes) const { return Time{bytes * 8'000'000 / kbps_}; }

  std::uint64_t kbps_ = 0;
  std::uint32_t burst_bytes_ = 0;
  /// When all that was sent would have left, at the rate.
  Time busy_until_{};
  Time now_{};
  Time resume_at_ = kNever;
  std::size_t charged_ = 0;
};

}  // namespace rocemu::transport
