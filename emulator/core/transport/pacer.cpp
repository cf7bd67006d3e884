#include "emulator/core/transport/pacer.hpp"

#include <cmath>
#include <utility>

#include "emulator/abi/rates.hpp"

namespace rocemu::transport {
namespace {

using namespace std::chrono_literals;

/// How far a QP may run ahead of its rate. Half of this covers the lateness of a busy engine.
constexpr Time kUsualLead = 4ms;
/// A longer burst would fill the queue that is congested.
constexpr Time kCongestedLead = 20us;
/// A congested rate rises while the QP waits, so it looks again.
constexpr Time kCongestedPause = 500us;

std::uint64_t lower_rate(std::uint64_t one, std::uint64_t other) {
  return one == 0 || other == 0 ? one + other : std::min(one, other);
}

}  // namespace

void Pacer::set_rate(abi::RateLimit limit, std::uint16_t static_rate) {
  const int mbps = static_rate != 0 ? find_rate(&abi::Rate::code, static_rate).mbps : 0;
  limit_kbps_ = lower_rate(limit.kbps, std::uint64_t{1000} * static_cast<unsigned>(std::max(mbps, 0)));
  burst_bytes_ = limit.burst_bytes;
  apply_rates();
}

void Pacer::set_congested_rate(double rate) {
  congested_kbps_ = static_cast<std::uint64_t>(std::ceil(rate / 1000));
  apply_rates();
}

// What is owed at a low rate must not hold up a QP whose rate has risen.
void Pacer::apply_rates() {
  const std::uint64_t before = std::exchange(kbps_, lower_rate(limit_kbps_, congested_kbps_));
  if (kbps_ <= before || busy_until_ <= now_) return;
  const double share = static_cast<double>(before) / static_cast<double>(kbps_);
  busy_until_ = now_ + std::chrono::duration_cast<Time>((busy_until_ - now_) * share);
}

void Pacer::charge(const FrameBatch& batch) {
  // Frames can be taken back.
  const std::size_t bytes = batch.bytes() - std::min(std::exchange(charged_, batch.bytes()), batch.bytes());
  if (kbps_ != 0) busy_until_ = std::max(busy_until_, idle_until_) + time_for(bytes);
}

[[gnu::noinline]] std::size_t Pacer::paced_room_in(const FrameBatch& batch, std::uint32_t mtu) {
  charge(batch);
  const std::uint32_t frame_size = mtu + wire::kLongestHeaders;
  Time lead = burst_bytes_ != 0 ? time_for(burst_bytes_ - std::min(burst_bytes_, frame_size)) : kUsualLead;
  if (congested_kbps_ != 0) lead = std::min(lead, kCongestedLead);
  const Time spare = now_ + lead - busy_until_;
  if (spare >= Time{})
    return std::min(batch.room(), 1 + static_cast<std::size_t>(spare / std::max(time_for(frame_size), 1ns)));
  resume_at_ = std::min(busy_until_ - (lead / 2),
                        congested_kbps_ != 0 ? now_ + std::max(kCongestedPause, -spare / 2) : kNever);
  return 0;
}

}  // namespace rocemu::transport
