#include "emulator/transport/pacer.hpp"

#include <utility>

#include "emulator/abi/rates.hpp"

namespace rocemu::transport {
namespace {

/// How far a QP may run ahead of its rate. Half of this covers the lateness of a busy engine's timers.
constexpr Time kUsualLead = std::chrono::milliseconds{4};

}  // namespace

void Pacer::set_rate(abi::RateLimit limit, std::uint16_t static_rate) {
  std::uint64_t kbps = limit.kbps;
  if (const int mbps = static_rate != 0 ? find_rate(&abi::Rate::code, static_rate).mbps : 0; mbps > 0) {
    const std::uint64_t path_kbps = std::uint64_t{1000} * static_cast<unsigned>(mbps);
    kbps = kbps == 0 ? path_kbps : std::min(kbps, path_kbps);
  }
  // What is owed at a low rate must not hold up a QP whose limit has been raised.
  if (kbps > kbps_ && busy_until_ > now_)
    busy_until_ =
        now_ + ((busy_until_ - now_) / static_cast<Time::rep>(kbps / std::max<std::uint64_t>(kbps_, 1)));
  kbps_ = kbps;
  burst_bytes_ = limit.burst_bytes;
}

void Pacer::charge(const FrameBatch& batch) {
  const std::size_t bytes = batch.bytes() - std::exchange(charged_, batch.bytes());
  if (kbps_ != 0) busy_until_ = std::max(busy_until_, now_) + time_for(bytes);
}

std::size_t Pacer::paced_room_in(const FrameBatch& batch, std::uint32_t mtu) {
  charge(batch);
  const std::uint32_t frame_size = mtu + wire::kLongestHeaders;
  const Time lead =
      burst_bytes_ != 0 ? time_for(burst_bytes_ - std::min(burst_bytes_, frame_size)) : kUsualLead;
  const Time spare = now_ + lead - busy_until_;
  if (spare >= Time{})
    return std::min(batch.room(), 1 + static_cast<std::size_t>(spare / time_for(frame_size)));
  resume_at_ = busy_until_ - (lead / 2);
  return 0;
}

}  // namespace rocemu::transport
