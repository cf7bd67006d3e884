// Whole frames, for tests to inject or damage.
#pragma once

#include <vector>

#include "wire/frame_draft.hpp"

namespace rocemu::test {

inline std::vector<std::byte> build_frame(const wire::Route& route, const wire::TransportHeaders& headers,
                                          Bytes payload) {
  std::vector<std::byte> buffer(wire::kMaxFrameSize + payload.size(), std::byte{0xEE});
  const wire::FrameDraft draft{buffer, route, headers, payload.size()};
  copy_bytes(payload, draft.payload());
  buffer.resize(draft.seal().size());
  return buffer;
}

}  // namespace rocemu::test
