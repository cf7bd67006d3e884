// Receive-side scaling (RSS): a hash of a frame's addresses and ports chooses one WQ of an indirection table.
#pragma once

#include <span>

#include "emulator/abi/raw_packet.hpp"
#include "emulator/core/transport/queue_pair.hpp"
#include "wire/frame_layout.hpp"

namespace rocemu::steering {

class Rss {
 public:
  /// The table's size is a power of two, and it must outlive this. Throws `ErrnoError` for fields that cannot
  /// be hashed together.
  Rss(abi::Flags<abi::HashField> fields, const abi::ToeplitzKey& key,
      std::span<transport::QueuePair* const> table);

  abi::Flags<abi::HashField> fields() const { return fields_; }
  std::span<transport::QueuePair* const> table() const { return table_; }

  /// The chosen fields that the frame has are hashed. A frame with none gives zero.
  std::uint32_t hash(const wire::FrameLayout& layout) const;
  transport::QueuePair& wq_for(const wire::FrameLayout& layout) const {
    return *table_[hash(layout) & (table_.size() - 1)];
  }

 private:
  abi::Flags<abi::HashField> fields_;
  abi::ToeplitzKey key_;
  std::span<transport::QueuePair* const> table_;
};

}  // namespace rocemu::steering
