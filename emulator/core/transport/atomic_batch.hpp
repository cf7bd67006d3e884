// Executes atomics together: one memory access reads all their words, and one writes those that change.
#pragma once

#include <bitset>
#include <boost/container/static_vector.hpp>
#include <mutex>

#include "emulator/core/memory/dma_batch.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

/// An atomic is a read and then a write. Two devices can have one word registered and run on two threads, so
/// all the devices of a process take turns at it.
[[nodiscard]] std::unique_lock<std::mutex> lock_atomics();

class AtomicBatch {
 public:
  AtomicBatch(const memory::Pd& pd, memory::QpSerial qp) : pd_{pd}, qp_{qp} {}

  std::size_t size() const { return atomics_.size(); }
  /// Takes an aligned atomic, whose packet must outlive the batch. False if its key gives no access, or if it
  /// might depend on the result of an earlier one. Nothing more may be added then.
  bool add(const wire::Packet& request);
  /// Executes the atomics, up to the first whose word cannot be reached. Returns how many.
  std::size_t execute();
  /// The value that an executed atomic has found.
  std::uint64_t original(std::size_t index) const { return atomics_[index].original; }

 private:
  /// The smallest size of a page.
  static constexpr std::uint64_t kPageSize = 4096;

  struct Atomic {
    const wire::Packet* request = nullptr;
    std::uint64_t original = 0;
  };
  /// Consecutive atomics on one word, which is read and written once for all of them.
  struct Word {
    abi::Sge range;
    std::size_t end = 0;
    std::uint64_t value = 0;
    /// How many bytes must have been written for its atomics to have taken effect.
    std::size_t writes_end = 0;

    MutableBytes bytes() { return std::as_writable_bytes(std::span{&value, 1}); }
  };

  memory::SgList access_to(const Word& word) const {
    return memory::remote_access(word.range, {abi::Access::kRemoteAtomic}, qp_);
  }

  const memory::Pd& pd_;
  memory::QpSerial qp_;
  boost::container::static_vector<Atomic, kBurstSize> atomics_;
  boost::container::static_vector<Word, kBurstSize> words_;
  std::bitset<kPageSize / wire::kAtomicSize> used_offsets_;
  memory::DmaBatch<MutableBytes, kBurstSize> reads_;
};

}  // namespace rocemu::transport
