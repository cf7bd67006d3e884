#include "emulator/core/transport/receive_queue.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::transport {

bool ReceiveQueue::take(RecvWqe& wqe) {
  if (returned_.empty()) {
    if (!peek(wqe, 0)) return false;
    posted_.advance();
  } else {
    wqe = returned_.back();
    returned_.pop_back();
  }
  if (limit_ != 0 && available() < limit_) {
    limit_ = 0;
    on_limit_();
  }
  return true;
}

bool ReceiveQueue::peek(RecvWqe& wqe, std::uint32_t ahead) {
  if (!posted_.has_entry(ahead)) return false;
  abi::RecvWqeHeader request;
  posted_.copy_head(request, ahead);
  wqe.tag = request.tag;
  wqe.num_sge = std::min(request.num_sge, max_sges_);
  posted_.copy_body(std::span{wqe.sges}.first(wqe.num_sge), ahead);
  wqe.capacity = 0;
  for (const abi::Sge& sge : wqe.buffer().sges) wqe.capacity += sge.length;
  return true;
}

std::size_t ReceiveQueue::most_to_peek() const {
  if (!returned_.empty()) return 0;
  return limit_ == 0 ? SIZE_MAX : available() - std::min<std::size_t>(available(), limit_);
}

void ReceiveQueue::move_to(abi::ReceiveRing ring, std::uint32_t depth) {
  const std::uint32_t posted = posted_.available();
  if (const std::size_t held = posted + returned_.size(); held > depth)
    throw abi::ErrnoError{EINVAL, fmt::format("max_wr is below the {} receives that the SRQ holds", held)};
  if (limit_ > depth)
    throw abi::ErrnoError{EINVAL, fmt::format("max_wr is below the armed srq_limit of {}", limit_)};
  posted_.move_to(ring, posted);
}

}  // namespace rocemu::transport
