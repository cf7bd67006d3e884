// The last packets of a QP, which the report of a failure or a stall shows.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "wire/opcode.hpp"
#include "wire/psn.hpp"
#include "wire/syndrome.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class PacketHistory {
 public:
  static constexpr std::size_t kSize = 8;

  /// One packet, or a run of middle packets.
  struct Entry {
    Time time{};
    wire::Psn psn{};
    std::uint32_t packets = 0;
    wire::Opcode opcode{};
    /// Valid only if the opcode has an AETH.
    wire::Syndrome syndrome{};
    bool is_sent = false;
  };

  void note(Time time, wire::Psn psn, wire::Opcode opcode, wire::Syndrome syndrome, bool is_sent) {
    Entry& newest = entries_[(count_ - 1) % kSize];
    if (opcode.position() == wire::Position::kMiddle && opcode == newest.opcode &&
        is_sent == newest.is_sent && psn == newest.psn + newest.packets) {
      ++newest.packets;
    } else {
      entries_[count_++ % kSize] = {time, psn, 1, opcode, syndrome, is_sent};
    }
  }

  /// For a response that is known to come from the QP's peer.
  void note_reply(Time time, wire::Psn psn, wire::Opcode opcode, wire::Syndrome syndrome) {
    last_reply_ = {time, psn, 1, opcode, syndrome};
  }

  const std::optional<Entry>& last_reply() const { return last_reply_; }

  std::vector<Entry> oldest_first() const {
    std::vector<Entry> entries;
    for (std::size_t index = count_ - std::min(count_, kSize); index < count_; ++index)
      entries.push_back(entries_[index % kSize]);
    return entries;
  }

 private:
  std::array<Entry, kSize> entries_{};
  std::size_t count_ = 0;
  std::optional<Entry> last_reply_;
};

}  // namespace rocemu::transport
