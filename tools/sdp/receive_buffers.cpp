#include "tools/sdp/receive_buffers.hpp"

#include "tools/sdp/stream_error.hpp"
#include "wire/sdp.hpp"

namespace rocemu::clients::sdp {

ReceiveBuffers::ReceiveBuffers(MutableBytes memory, const StreamSettings& settings)
    : memory_{memory}, size_{settings.buffer_size}, max_size_{settings.max_buffer_size} {
  for (std::size_t slot = 0; slot < memory.size() / max_size_; ++slot) free_slots_.push_back(slot);
}

std::uint16_t ReceiveBuffers::bufs() const {
  return static_cast<std::uint16_t>(posted_.empty() ? 0 : posted_.size() - 1);
}

std::optional<MutableBytes> ReceiveBuffers::next_to_post() {
  if (free_slots_.empty()) return std::nullopt;
  posted_.push_back(memory_.subspan(free_slots_.back() * max_size_, size_));
  free_slots_.pop_back();
  return posted_.back();
}

Bytes ReceiveBuffers::take_filled() {
  const Bytes buffer = posted_.front();
  posted_.pop_front();
  return buffer;
}

void ReceiveBuffers::release(Bytes part) {
  free_slots_.push_back(static_cast<std::size_t>(part.data() - memory_.data()) / max_size_);
}

void ReceiveBuffers::request_payload_size(std::uint32_t payload_size) {
  if (std::exchange(owes_resize_answer_, true))
    throw StreamError{"the peer sent a second ChRcvBuf before the first was answered"};
  size_ = std::max(size_, std::min(payload_size, max_size_ - wire::Bsdh::kSize) + wire::Bsdh::kSize);
}

std::optional<std::uint32_t> ReceiveBuffers::take_resize_answer() {
  if (!owes_resize_answer_ || posted_.empty() || posted_.front().size() < size_) return std::nullopt;
  owes_resize_answer_ = false;
  return size_ - wire::Bsdh::kSize;
}

}  // namespace rocemu::clients::sdp
