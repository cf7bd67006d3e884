// Received payload that waits to be written to client memory in one access.
#pragma once

#include <optional>

#include "emulator/core/memory/dma_batch.hpp"

namespace rocemu::transport {

/// The payload still lies in its frames, so it must be placed before the burst ends. It may comprise the end
/// of one message, whole ones, and the start of the present one.
class StagedPayload {
 public:
  /// The next payload goes to the start of its buffer.
  void start_message() { received_ = 0; }

  std::optional<memory::AccessError> add(const memory::Pd& pd, const memory::SgList& buffer, Bytes payload) {
    const std::size_t before = size();
    const std::optional<memory::AccessError> error = ops_.add(pd, buffer, received_, payload, received_ == 0);
    received_ += size() - before;
    return error;
  }
  /// Has the last byte that was added become visible last. The message must be complete, and not empty.
  void order_last_byte() { ops_.order_last_byte(); }

  /// The staged bytes of all messages.
  std::size_t size() const { return ops_.bytes(); }
  /// Bytes of the present message so far, staged ones included.
  std::uint64_t received() const { return received_; }

  memory::DmaResult place() { return size() > 0 ? ops_.run() : memory::DmaResult{}; }

 private:
  memory::DmaBatch<Bytes, 2> ops_;
  std::uint64_t received_ = 0;
};

}  // namespace rocemu::transport
