// The client's end of a send or receive ring.
#pragma once

#include <cstdint>
#include <mutex>

#include "emulator/abi/ring.hpp"
#include "emulator/client/verbs/wr_id_tables.hpp"

namespace rocemu::client::verbs {

template <typename Head, typename WrIdTable>
struct WorkQueue {
  WorkQueue(std::byte* memory, abi::RingShape shape, std::uint32_t depth)
      : ring{memory, shape}, wr_ids{memory, shape, depth} {}

  void publish() const {
    constexpr std::uint32_t kLookAhead = 4;
    ring.header().produced.store(produced);
    ring.prefetch_to_write(produced + kLookAhead);
  }

  /// A thread holds this while it posts.
  std::timed_mutex mutex;
  abi::Ring<Head> ring;
  WrIdTable wr_ids;
  std::uint32_t produced = 0;
};

using SendWq = WorkQueue<abi::SendWqeHeader, OrderedWrIdTable>;
using RecvWq = WorkQueue<abi::RecvWqeHeader, OrderedWrIdTable>;
using SharedRecvWq = WorkQueue<abi::RecvWqeHeader, SharedWrIdTable>;

}  // namespace rocemu::client::verbs
