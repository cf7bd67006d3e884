// Building of RoCEv2 frames in place.
#pragma once

#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::wire {

/// Room for a full payload behind the longest headers.
inline constexpr std::size_t kMaxFrameSize = kMaxMtu + 160;

/// A frame whose headers are written and whose payload is still to come. Drafting several before
/// filling them lets one memory access serve a whole run of packets.
class FrameDraft {
 public:
  FrameDraft() = default;
  /// `buffer` must hold `kMaxFrameSize` bytes, plus any by which the payload exceeds `kMaxMtu`. `before` may
  /// be an earlier draft on the same route. If it has the same length, its headers up to UDP are copied.
  FrameDraft(MutableBytes buffer, const Route& route, const TransportHeaders& headers,
             std::size_t payload_size, const FrameDraft* before = nullptr);

  MutableBytes bytes() const { return frame_; }
  MutableBytes payload() const { return payload_; }
  /// Adds the ICRC once the payload is in place, and returns the whole frame.
  MutableBytes seal() const;

 private:
  MutableBytes frame_;
  MutableBytes ip_packet_;
  MutableBytes payload_;
};

/// Builds a whole frame at once. The buffer must be as large as for a draft.
inline MutableBytes build_frame(MutableBytes buffer, const Route& route, const TransportHeaders& headers,
                                Bytes payload) {
  const FrameDraft draft{buffer, route, headers, payload.size()};
  copy_bytes(payload, draft.payload());
  return draft.seal();
}

}  // namespace rocemu::wire
