// A set of flags that only takes the members of one enum.
#pragma once

#include <initializer_list>
#include <type_traits>

namespace rocemu::abi {

/// Each enumerator of `Flag` is one bit. Any bit pattern is a valid value, so a peer may supply it.
template <typename Flag>
class Flags {
 public:
  using Bits = std::underlying_type_t<Flag>;

  constexpr Flags() = default;
  constexpr Flags(std::initializer_list<Flag> flags) {
    for (const Flag flag : flags) set(flag);
  }
  static constexpr Flags from_bits(Bits bits) {
    Flags flags;
    flags.bits_ = bits;
    return flags;
  }

  constexpr Bits bits() const { return bits_; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr bool has(Flag flag) const { return (bits_ & static_cast<Bits>(flag)) != 0; }
  constexpr void set(Flag flag, bool wanted = true) {
    if (wanted) bits_ |= static_cast<Bits>(flag);
  }

  constexpr Flags operator|(Flags other) const { return from_bits(bits_ | other.bits_); }
  constexpr Flags operator&(Flags other) const { return from_bits(bits_ & other.bits_); }
  constexpr Flags without(Flags other) const { return from_bits(bits_ ^ (bits_ & other.bits_)); }
  constexpr bool operator==(const Flags&) const = default;

 private:
  Bits bits_ = 0;
};

}  // namespace rocemu::abi
