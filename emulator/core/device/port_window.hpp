// Bounds the unacknowledged packets of all the QPs of one port together.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

#include "wire/time.hpp"

namespace rocemu::device {

/// A virtual wire has no PFC. Thousands of QPs that each fill their own window overflow a receive ring again
/// and again, until some run out of retries. So new requests wait in their QPs, where no timer runs for them.
class PortWindow {
 public:
  /// One QP's part of what is outstanding.
  class Share {
   public:
    Share() = default;
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { give_up(); }

    /// Everything beyond `packets` has been acknowledged.
    void shrink_to(std::uint64_t packets) {
      if (packets >= packets_) return;
      release(packets_ - packets);
      window_->has_moved_ = true;
      window_->limit_ = window_->size_;
    }
    void give_up() { release(packets_); }

   private:
    friend class PortWindow;

    void release(std::uint64_t packets) {
      if (packets != 0 && epoch_ == window_->epoch_) window_->used_ -= packets;
      packets_ -= packets;
    }

    PortWindow* window_ = nullptr;
    std::uint64_t epoch_ = 0;
    std::uint64_t packets_ = 0;
  };

  /// A size of zero means no limit.
  explicit PortWindow(std::uint64_t size = 0) : size_{size} {}

  bool is_limited() const { return size_ != 0; }
  bool has_room() const { return !is_limited() || used_ < limit_; }

  void grow(Share& share, std::uint64_t packets, Time now) {
    if (share.window_ != this || share.epoch_ != epoch_) share.give_up();
    // One long read must not take the whole window.
    packets = std::min(packets, (size_ / kFewestQps) - share.packets_);
    share.window_ = this;
    share.epoch_ = epoch_;
    share.packets_ += packets;
    used_ += packets;
    lapses_at_ = now + kLongestClosure;
    has_moved_ = false;
  }

  /// QPs whose peers are gone would keep the window full until they fail. So once nothing has been sent or
  /// acknowledged for a while, what is outstanding no longer counts. Until the next acknowledgement the limit
  /// doubles each time, so that thousands of such QPs all start their timers soon.
  Time lapses_at() const { return lapses_at_; }
  void lapse(Time now) {
    lapses_at_ = now + kLongestClosure;
    if (std::exchange(has_moved_, false)) return;
    ++epoch_;
    used_ = 0;
    limit_ = std::min(2 * limit_, kLargestLimit);
  }

 private:
  static constexpr std::uint64_t kFewestQps = 8;
  static constexpr std::uint64_t kLargestLimit = 1ULL << 32U;
  static constexpr Time kLongestClosure = std::chrono::milliseconds{40};

  std::uint64_t size_;
  std::uint64_t limit_ = size_;
  std::uint64_t used_ = 0;
  std::uint64_t epoch_ = 0;
  Time lapses_at_{};
  bool has_moved_ = false;
};

}  // namespace rocemu::device
