// The receive buffers of an SDP stream: which are posted, and how they grow when the peer sends ChRcvBuf.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "tools/sdp/settings.hpp"

namespace rocemu::clients::sdp {

class ReceiveBuffers {
 public:
  ReceiveBuffers(MutableBytes memory, const StreamSettings& settings);

  /// The size with which buffers are posted now.
  std::uint32_t size() const { return size_; }
  /// The value for Bufs. It leaves out one receive, in which a message that had no credit can arrive and be
  /// recognised. Otherwise only the peer would learn of its overrun, by an RNR NAK.
  std::uint16_t bufs() const;

  /// A free buffer, which counts as posted from now on.
  std::optional<MutableBytes> next_to_post();
  /// The oldest posted buffer, which a message has filled. It stays in use until it is released.
  Bytes take_filled();
  /// Takes any part of the buffer.
  void release(Bytes part);

  /// Handles a ChRcvBuf. Only growth is granted.
  void request_payload_size(std::uint32_t payload_size);
  /// The size for a ChRcvBufAck, once no smaller buffer is posted any more.
  std::optional<std::uint32_t> take_resize_answer();

 private:
  MutableBytes memory_;
  std::uint32_t size_;
  std::uint32_t max_size_;
  std::vector<std::size_t> free_slots_;
  std::deque<MutableBytes> posted_;
  bool owes_resize_answer_ = false;
};

}  // namespace rocemu::clients::sdp
