// How a client tells the engine which QPs have new work, and learns whether it must wake it.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "emulator/abi/limits.hpp"
#include "emulator/abi/poll_wait.hpp"
#include "emulator/abi/ring.hpp"

namespace rocemu::abi {

/// A set of QP numbers as a three-level bitmap: it cannot overflow, an empty one is a single load,
/// and idle QPs cost nothing. Every access is sequentially consistent, because each side writes one
/// word and then reads the other's.
class Doorbell {
 public:
  /// Client side. Returns true if the caller must wake the engine.
  bool ring(std::uint32_t qpn) {
    // A QP that is still in the set needs no write, which would take the cache line from the engine.
    std::uint32_t first = first_.load();
    // Whoever finds a word empty marks the level above it, so the others need not.
    const bool is_news =
        (first == 0 && first_.compare_exchange_strong(first, qpn)) ||
        (first != qpn && mark(leaves_[qpn / kFanOut], qpn) &&
         mark(branches_[qpn / kFanOut / kFanOut], qpn / kFanOut) && mark(root_, qpn / kFanOut / kFanOut));
    return is_news && engine_asleep_.load() != 0 && engine_asleep_.exchange(0) != 0;
  }

  bool is_ringing() const { return first_.load() != 0 || root_.load() != 0; }

  /// Where the next `collect` resumes. The cursor lies in the engine's own memory.
  struct Cursor {
    std::uint32_t leaf = 0;
  };
  static constexpr std::uint32_t kMostCollected = 1024;

  /// Engine side. Moves QPs from the set into `visit`, and stops at the first word after `kMostCollected`.
  /// The rest keep it ringing, and go first the next time.
  template <typename Visit>
  void collect(Cursor& cursor, Visit visit) {
    if (const std::uint32_t first = first_.exchange(0); first != 0) visit(first);
    if (root_.load() == 0) return;
    std::uint32_t count = 0;
    const auto take_leaf = [&](std::uint32_t leaf) {
      const std::uint64_t qps = leaves_[leaf].exchange(0);
      for (std::uint64_t bits = qps; bits != 0; bits &= bits - 1) visit((leaf * kFanOut) + lowest(bits));
      // An empty word counts too, so that a client cannot make the loop long with those.
      count += std::max(1U, static_cast<std::uint32_t>(std::popcount(qps)));
      if (count >= kMostCollected) cursor.leaf = (leaf + 1) % (kFanOut * kFanOut);
      return count < kMostCollected;
    };
    const std::uint32_t start = std::exchange(cursor.leaf, 0);
    if (take_leaves(start, kFanOut * kFanOut, take_leaf)) take_leaves(0, start, take_leaf);
  }

  /// Engine side. After announcing sleep, check `is_ringing` once more before really sleeping.
  void set_engine_asleep(bool asleep) { engine_asleep_.store(asleep ? 1 : 0); }

  /// It shares the doorbell's mapping.
  PollWait& poll_wait() { return poll_wait_; }

 private:
  using Word = std::atomic<std::uint64_t>;
  static constexpr std::uint32_t kFanOut = 64;
  static_assert(kFanOut * kFanOut * kFanOut == kQpNumberLimit);

  static bool mark(Word& word, std::uint32_t index) {
    return word.fetch_or(std::uint64_t{1} << (index % kFanOut)) == 0;
  }

  static std::uint32_t lowest(std::uint64_t bits) {
    return static_cast<std::uint32_t>(std::countr_zero(bits));
  }

  /// Hands `take` the marked leaves from `begin` up to `end`. False as soon as that returns false.
  template <typename Take>
  bool take_leaves(std::uint32_t begin, std::uint32_t end, Take take) {
    bool has_room = true;
    for (std::uint64_t marked = root_.load(); marked != 0 && has_room; marked &= marked - 1) {
      const std::uint32_t branch = lowest(marked);
      if ((branch + 1) * kFanOut <= begin || branch * kFanOut >= end) continue;
      root_.fetch_and(~(std::uint64_t{1} << branch));
      std::uint64_t left = branches_[branch].exchange(0);
      for (std::uint64_t bits = left; bits != 0 && has_room; bits &= bits - 1) {
        const std::uint32_t leaf = (branch * kFanOut) + lowest(bits);
        if (leaf < begin || leaf >= end) continue;
        left &= ~(std::uint64_t{1} << lowest(bits));
        has_room = take(leaf);
      }
      if (left == 0) continue;
      branches_[branch].fetch_or(left);
      mark(root_, branch);
    }
    return has_room;
  }

  PollWait poll_wait_;
  alignas(kCacheLine) Word root_;
  /// The first QP to ring goes here and not into the bitmap, so that a single busy QP touches a single cache
  /// line.
  std::atomic<std::uint32_t> first_;
  std::atomic<std::uint32_t> engine_asleep_;
  std::array<Word, kFanOut> branches_;
  std::array<Word, std::size_t{kFanOut} * kFanOut> leaves_;
};

}  // namespace rocemu::abi
