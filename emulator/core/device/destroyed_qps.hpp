// What a device remembers of the QPs that it has had lately.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "wire/psn.hpp"

namespace rocemu::device {

/// This lets a diagnosis tell a QP that has been destroyed from a QP number that was always wrong.
class DestroyedQps {
 public:
  void note(wire::Qpn qpn, wire::Qpn peer) {
    slots_.resize(kSlots);
    slots_[raw(qpn) % kSlots] = {qpn, peer};
  }

  /// The `dest_qp_num` that the QP had, which is zero if it had none. Empty if no such QP is remembered.
  std::optional<wire::Qpn> peer_of(wire::Qpn qpn) const {
    if (slots_.empty() || qpn == wire::Qpn{}) return std::nullopt;
    const auto& [number, peer] = slots_[raw(qpn) % kSlots];
    return number == qpn ? std::optional{peer} : std::nullopt;
  }

 private:
  /// QP numbers are given out in order, so indexing by number keeps the newest.
  static constexpr std::size_t kSlots = 1 << 14;

  std::vector<std::pair<wire::Qpn, wire::Qpn>> slots_;
};

}  // namespace rocemu::device
