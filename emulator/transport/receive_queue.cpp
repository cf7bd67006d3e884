#include "emulator/transport/receive_queue.hpp"

namespace rocemu::transport {

bool ReceiveQueue::take(ReceiveWork& work) {
  if (!returned_.empty()) {
    work = returned_.back();
    returned_.pop_back();
    return true;
  }
  if (posted_.available() == 0) return false;

  const abi::ReceiveRequest request = posted_.take(work.segments);
  work.tag = request.tag;
  work.segment_count = std::min(request.segment_count, max_segments_);
  work.capacity = 0;
  for (const abi::Segment& segment : work.buffer().segments) work.capacity += segment.length;
  return true;
}

}  // namespace rocemu::transport
