// How a client tells the engine which QPs have new work, and learns whether it must wake it.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "emulator/abi/limits.hpp"
#include "emulator/abi/ring.hpp"

namespace rocemu::abi {

/// A set of QP numbers as a three-level bitmap: it cannot overflow, an empty one is a single load,
/// and idle QPs cost nothing. Every access is sequentially consistent, because each side writes one
/// word and then reads the other's.
class Doorbell {
 public:
  /// Client side. Returns true if the caller must wake the engine.
  bool ring(std::uint32_t qpn) {
    std::uint32_t first = 0;
    // Whoever finds a word empty marks the level above it, so the others need not.
    const bool is_news =
        first_.compare_exchange_strong(first, qpn) ||
        (first != qpn && mark(leaves_[qpn / kFanOut], qpn) &&
         mark(branches_[qpn / kFanOut / kFanOut], qpn / kFanOut) && mark(root_, qpn / kFanOut / kFanOut));
    return is_news && engine_asleep_.load() != 0 && engine_asleep_.exchange(0) != 0;
  }

  bool is_ringing() const { return first_.load() != 0 || root_.load() != 0; }

  /// Engine side. Empties the set into `visit`.
  template <typename Visit>
  void collect(Visit visit) {
    if (const std::uint32_t first = first_.exchange(0); first != 0) visit(first);
    if (root_.load() == 0) return;
    drain(root_, 0, [&](std::uint32_t branch) {
      drain(branches_[branch], branch, [&](std::uint32_t leaf) { drain(leaves_[leaf], leaf, visit); });
    });
  }

  /// Engine side. After announcing sleep, check `is_ringing` once more before really sleeping.
  void set_engine_asleep(bool asleep) { engine_asleep_.store(asleep ? 1 : 0); }

  /// The daemon sets it before the first completion that carries its payload.
  alignas(kCacheLine) std::atomic<std::uint32_t> has_carried_payloads;

 private:
  using Word = std::atomic<std::uint64_t>;
  static constexpr std::uint32_t kFanOut = 64;
  static_assert(kFanOut * kFanOut * kFanOut == kQpNumberLimit);

  static bool mark(Word& word, std::uint32_t index) {
    return word.fetch_or(std::uint64_t{1} << (index % kFanOut)) == 0;
  }

  template <typename Visit>
  static void drain(Word& word, std::uint32_t word_index, Visit visit) {
    for (std::uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
      visit((word_index * kFanOut) + static_cast<std::uint32_t>(std::countr_zero(bits)));
    }
  }

  alignas(kCacheLine) Word root_;
  /// One QP stands here instead, so that a single one costs a single cache line.
  std::atomic<std::uint32_t> first_;
  std::atomic<std::uint32_t> engine_asleep_;
  std::array<Word, kFanOut> branches_;
  std::array<Word, std::size_t{kFanOut} * kFanOut> leaves_;
};

}  // namespace rocemu::abi
