#include "emulator/core/transport/atomic_batch.hpp"

#include <tuple>

#include "emulator/core/transport/request_target.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::transport {

std::unique_lock<std::mutex> lock_atomics() {
  static std::mutex mutex;
  return std::unique_lock{mutex};
}

// Two addresses can name one word, through two MRs or because a page is mapped twice. Within one MR, words at
// different offsets in their pages cannot be the same.
bool AtomicBatch::add(const wire::Packet& request) {
  const abi::Sge range = sge_of(wire::remote_target(request.headers));
  if (!words_.empty() && range.key != words_.back().range.key) return false;
  if (words_.empty() || range.address != words_.back().range.address) {
    const std::size_t offset = range.address % kPageSize / wire::kAtomicSize;
    if (used_offsets_[offset]) return false;
    used_offsets_[offset] = true;
    Word& word = words_.emplace_back(Word{.range = range});
    if (reads_.add(pd_, access_to(word), 0, word.bytes())) return false;
  }
  atomics_.push_back({&request});
  words_.back().end = atomics_.size();
  return true;
}

std::size_t AtomicBatch::execute() {
  const std::unique_lock lock = lock_atomics();
  words_.resize(reads_.run().bytes / wire::kAtomicSize);

  memory::DmaBatch<Bytes, kBurstSize> writes;
  std::size_t next = 0;
  for (Word& word : words_) {
    bool has_changed = false;
    for (; next < word.end; ++next) {
      Atomic& atomic = atomics_[next];
      atomic.original = word.value;
      word.value = wire::atomic_result(atomic.request->opcode().operation(), atomic.request->headers.atomic,
                                       word.value);
      has_changed |= word.value != atomic.original;
    }
    // The read has passed the same checks.
    if (has_changed)
      std::ignore = writes.add(pd_, access_to(word), 0, Bytes{word.bytes()}, /*is_ordered=*/true);
    word.writes_end = writes.bytes();
  }
  const std::size_t written = writes.run().bytes;
  while (!words_.empty() && words_.back().writes_end > written) words_.pop_back();
  return words_.empty() ? 0 : words_.back().end;
}

}  // namespace rocemu::transport
