#include "emulator/core/transport/receive_queue.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::transport {

bool ReceiveQueue::take(RecvWqe& wqe) {
  if (!returned_.empty()) {
    wqe = returned_.back();
    returned_.pop_back();
  } else if (posted_.has_next()) {
    take_posted(wqe);
  } else {
    return false;
  }
  if (limit_ != 0 && available() < limit_) {
    limit_ = 0;
    on_limit_();
  }
  return true;
}

void ReceiveQueue::take_posted(RecvWqe& wqe) {
  const abi::RecvWqeHeader request = posted_.take(wqe.sges);
  wqe.tag = request.tag;
  wqe.num_sge = std::min(request.num_sge, max_sges_);
  wqe.capacity = 0;
  for (const abi::Sge& sge : wqe.buffer().sges) wqe.capacity += sge.length;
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
