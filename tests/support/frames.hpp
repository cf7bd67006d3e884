// Whole frames, for tests to inject or damage.
#pragma once

#include <vector>

#include "wire/frame_draft.hpp"

namespace rocemu::test {

inline std::vector<std::byte> build_frame(const wire::Route& route, const wire::TransportHeaders& headers,
                                          Bytes payload) {
  std::vector<std::byte> buffer(wire::kMaxFrameSize + payload.size(), std::byte{0xEE});
  buffer.resize(wire::build_frame(buffer, route, headers, payload).size());
  return buffer;
}

}  // namespace rocemu::test
