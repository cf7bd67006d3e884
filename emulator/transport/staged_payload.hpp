// Received payload that waits to be written to client memory in one access.
#pragma once

#include <array>

#include "emulator/memory/protection_domain.hpp"

namespace rocemu::transport {

/// Holds consecutive payloads of one message. They still lie in their frames, so they must be placed
/// before the burst ends.
class StagedPayload {
 public:
  /// Forgets what is staged. The next payload goes to the start of its buffer.
  void start_message() {
    count_ = 0;
    placed_ = received_ = 0;
  }

  void add(Bytes payload) {
    if (payload.empty()) return;
    pieces_.at(count_++) = payload;
    received_ += payload.size();
  }

  bool is_empty() const { return count_ == 0; }
  /// Bytes of the message so far, staged ones included.
  std::uint64_t received() const { return received_; }
  /// Bytes of the message that are in memory.
  std::uint64_t placed() const { return placed_; }

  std::optional<memory::Fault> place(const memory::ProtectionDomain& domain, const memory::Buffer& buffer) {
    if (count_ == 0) return std::nullopt;
    const memory::Transfer transfer = domain.write(buffer, placed_, std::span{pieces_}.first(count_));
    count_ = 0;
    placed_ += transfer.bytes;
    return transfer.fault;
  }

  /// Programs poll on the last byte of an RDMA write, and a copy promises no order within itself.
  std::optional<memory::Fault> place_last_byte_last(const memory::ProtectionDomain& domain,
                                                    const memory::Buffer& buffer) {
    if (count_ == 0) return std::nullopt;
    Bytes& final_piece = pieces_[count_ - 1];
    const Bytes last_byte = final_piece.last(1);
    final_piece = final_piece.first(final_piece.size() - 1);
    if (const auto fault = place(domain, buffer)) return fault;
    pieces_[count_++] = last_byte;
    return place(domain, buffer);
  }

 private:
  std::array<Bytes, memory::kMaxPieces> pieces_;
  std::size_t count_ = 0;
  std::uint64_t placed_ = 0;
  std::uint64_t received_ = 0;
};

}  // namespace rocemu::transport
