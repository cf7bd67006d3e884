// The Hello and the HelloAck, with which the two sides of an SDP stream greet each other in the CM exchange.
#pragma once

#include <vector>

#include "wire/sdp.hpp"

namespace rocemu::clients::sdp {

/// The private data of a REQ for `kHello`, or of a REP for `kHelloAck`.
std::vector<std::byte> write_greeting(wire::SdpMid mid, std::uint16_t bufs, std::uint32_t buffer_size);
/// Throws `StreamError` unless the private data is that message, with values that a stream can work with.
wire::SdpHello read_greeting(wire::SdpMid mid, Bytes private_data);

}  // namespace rocemu::clients::sdp
