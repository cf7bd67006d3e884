// What a device remembers of the QPs that it has had lately.
#pragma once

#include <optional>
#include <vector>

#include "wire/packet.hpp"

namespace rocemu::device {

/// It tells a QP that is gone from a number that was always wrong.
class DestroyedQps {
 public:
  void note(wire::Qpn qpn, wire::Qpn peer) {
    slots_.resize(kSlots);
    slots_[raw(qpn) % kSlots] = {qpn, peer};
  }

  /// The `dest_qp_num` that it had, which is zero if it had none. Nothing if no such QP is remembered.
  std::optional<wire::Qpn> peer_of(wire::Qpn qpn) const {
    if (slots_.empty() || qpn == wire::Qpn{}) return std::nullopt;
    const auto& [number, peer] = slots_[raw(qpn) % kSlots];
    return number == qpn ? std::optional{peer} : std::nullopt;
  }

 private:
  /// Numbers are given in order, so these hold the newest.
  static constexpr std::size_t kSlots = 1 << 14;

  std::vector<std::pair<wire::Qpn, wire::Qpn>> slots_;
};

}  // namespace rocemu::device
