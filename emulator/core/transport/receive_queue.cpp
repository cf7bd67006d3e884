#include "emulator/core/transport/receive_queue.hpp"

#include <fmt/format.h>

#include <utility>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::transport {

bool ReceiveQueue::take(ReceiveWork& work) {
  if (!returned_.empty()) {
    work = returned_.back();
    returned_.pop_back();
  } else if (posted_.has_next()) {
    take_posted(work);
  } else {
    return false;
  }
  if (limit_ != 0 && available() < limit_) {
    limit_ = 0;
    on_limit_();
  }
  return true;
}

void ReceiveQueue::take_posted(ReceiveWork& work) {
  const abi::ReceiveRequest request = posted_.take(work.segments);
  work.tag = request.tag;
  work.segment_count = std::min(request.segment_count, max_segments_);
  work.capacity = 0;
  for (const abi::Segment& segment : work.buffer().segments) work.capacity += segment.length;
}

void ReceiveQueue::move_to(abi::ReceiveRing ring, std::uint32_t depth) {
  const std::uint32_t posted = posted_.available();
  if (const std::size_t held = posted + returned_.size(); held > depth)
    throw abi::Refusal{EINVAL, fmt::format("max_wr is below the {} receives that the SRQ holds", held)};
  if (limit_ > depth)
    throw abi::Refusal{EINVAL, fmt::format("max_wr is below the armed srq_limit of {}", limit_)};
  posted_.move_to(ring, posted);
}

}  // namespace rocemu::transport
