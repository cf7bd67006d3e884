// A quick hash of numbers and addresses. It gives the same result on every run, so seeded behaviour repeats.
#pragma once

#include "wire/address.hpp"

namespace rocemu::wire {

class Hasher {
 public:
  Hasher& add(std::uint64_t value) {
    state_ = (state_ ^ value) * 0x9E37'79B9'7F4A'7C15U;
    state_ ^= state_ >> 29U;
    return *this;
  }
  Hasher& add(const wire::IpAddress& address) {
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(address.gid);
    return add(halves[0]).add(halves[1]);
  }
  std::uint64_t hash() const { return state_; }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace rocemu::wire
