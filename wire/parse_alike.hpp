// Header prediction: most frames of a burst have the size of the last, and its headers up to the PSN.
#pragma once

#include <cstring>

#include "wire/packet.hpp"
#include "wire/transport_encoding.hpp"

namespace rocemu::wire {

/// Such a frame is as well formed as the last, so this reads only the rest. It returns false for any other
/// frame, and then changes nothing. `before` was parsed from `before_frame`, and may be `packet` itself.
[[nodiscard, gnu::always_inline]] inline bool parse_alike(Bytes before_frame, const Packet& before,
                                                          Bytes frame, Packet& packet) {
  const auto in_frame = [&](Bytes part) {
    return Bytes{frame.data() + (part.data() - before_frame.data()), part.size()};
  };
  const auto psn_offset = static_cast<std::size_t>(before.ip_header.data() - before_frame.data()) +
                          before.ip_header.size() + kUdpHeaderSize + kPsnWordOffset;
  if (frame.size() != before_frame.size() || std::memcmp(frame.data(), before_frame.data(), psn_offset) != 0)
    return false;

  packet.route = before.route;
  packet.headers = before.headers;
  packet.ip_header = in_frame(before.ip_header);
  packet.payload = in_frame(before.payload);
  packet.covered = in_frame(before.covered);
  packet.icrc = load_icrc({packet.covered.data() + packet.covered.size(), kIcrcSize});
  packet.is_like_previous = true;
  Reader in{frame.subspan(psn_offset)};
  read_psn_word(in, packet.headers.bth);
  read_extensions(in, packet.headers);
  return true;
}

}  // namespace rocemu::wire
