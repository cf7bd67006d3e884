// Seeded random numbers, and the way in which a simulation fails.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <stdexcept>

#include "wire/bytes.hpp"

namespace rocemu::test {

/// Uses no standard distribution, since those differ between libraries and a seed must not.
class SeededRandom {
 public:
  explicit SeededRandom(std::uint64_t seed) : engine_{seed} {}

  std::uint64_t word() { return engine_(); }
  /// Both ends are included.
  std::uint32_t between(std::uint32_t least, std::uint32_t most) {
    return least + static_cast<std::uint32_t>(word() % (std::uint64_t{most} - least + 1));
  }
  bool percent(std::uint32_t chance) { return between(0, 99) < chance; }

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return std::data(values)[word() % values.size()];
  }

  void fill(MutableBytes bytes) {
    for (; !bytes.empty(); bytes = bytes.subspan(std::min<std::size_t>(8, bytes.size()))) {
      const std::uint64_t value = word();
      copy_bytes(std::as_bytes(std::span{&value, 1}).first(std::min<std::size_t>(8, bytes.size())), bytes);
    }
  }

 private:
  std::mt19937_64 engine_;
};

inline void insist(bool holds, const char* promise) {
  if (!holds) throw std::runtime_error{promise};
}

}  // namespace rocemu::test
