// Randomness from the kernel. `std::random_device` would tie a program to glibc 2.36, for `arc4random`.
#pragma once

#include <sys/random.h>

#include <cstdint>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::os {

inline std::uint32_t random_word() {
  std::uint32_t word = 0;
  checked(getrandom(&word, sizeof word, 0), "cannot get random bytes");
  return word;
}

}  // namespace rocemu::os
