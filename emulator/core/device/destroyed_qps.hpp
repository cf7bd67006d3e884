// What a device remembers of the QPs that it has had lately.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "wire/psn.hpp"

namespace rocemu::device {

/// This lets a diagnosis tell a QP that has been destroyed from a QP number that was always wrong.
class DestroyedQps {
 public:
  struct Record {
    wire::Qpn qpn{};
    /// The `dest_qp_num` that the QP had, which is zero if it had none.
    wire::Qpn peer{};
    /// Whether the QP's last RNR NAK came from a fault rule.
    bool was_rnr_nak_forced = false;
  };

  void note(const Record& record) {
    slots_.resize(kSlots);
    slots_[raw(record.qpn) % kSlots] = record;
  }

  /// Returns null if no such QP is remembered.
  const Record* find(wire::Qpn qpn) const {
    if (slots_.empty() || qpn == wire::Qpn{}) return nullptr;
    const Record& record = slots_[raw(qpn) % kSlots];
    return record.qpn == qpn ? &record : nullptr;
  }

  std::optional<wire::Qpn> peer_of(wire::Qpn qpn) const {
    const Record* const record = find(qpn);
    return record != nullptr ? std::optional{record->peer} : std::nullopt;
  }

 private:
  /// QP numbers are given out in order, so indexing by number keeps the newest.
  static constexpr std::size_t kSlots = 1 << 14;

  std::vector<Record> slots_;
};

}  // namespace rocemu::device
