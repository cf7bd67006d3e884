// The InfiniBand transport headers, as plain values.
#pragma once

#include <bit>
#include <cstdint>

#include "wire/bytes.hpp"
#include "wire/opcode.hpp"
#include "wire/psn.hpp"
#include "wire/syndrome.hpp"

namespace rocemu::wire {

inline constexpr std::uint16_t kDefaultPkey = 0xFFFF;
inline constexpr std::uint32_t kMinMtu = 256;
inline constexpr std::uint32_t kMaxMtu = 4096;
inline constexpr std::uint32_t kMaxMessageSize = 1U << 31U;
inline constexpr std::uint32_t kAtomicSize = 8;

constexpr bool is_mtu(std::uint32_t bytes) {
  return std::has_single_bit(bytes) && bytes >= kMinMtu && bytes <= kMaxMtu;
}
/// The room that Linux reserves for headers within an IP packet, when it derives the RDMA MTU from a link's.
inline constexpr std::uint32_t kLongestHeaders = 96;

/// The largest MTU that a link carries, or zero.
constexpr std::uint32_t mtu_within(std::uint32_t link_mtu) {
  return link_mtu < kMinMtu + kLongestHeaders ? 0
                                              : std::min(std::bit_floor(link_mtu - kLongestHeaders), kMaxMtu);
}

constexpr std::uint8_t mtu_code(std::uint32_t bytes) {
  return static_cast<std::uint8_t>(std::bit_width(bytes / kMinMtu));
}
/// The MTU in bytes for its code in verbs and in the CM. Zero for a reserved code.
constexpr std::uint32_t mtu_from_code(std::uint8_t code) {
  return code >= 1 && code <= mtu_code(kMaxMtu) ? kMinMtu << (code - 1U) : 0;
}

inline constexpr std::uint16_t kFullMemberBit = 0x8000;

/// Two members of a partition can talk unless both are limited.
constexpr bool pkeys_match(std::uint16_t one, std::uint16_t other) {
  return (one | kFullMemberBit) == (other | kFullMemberBit) && ((one | other) & kFullMemberBit) != 0;
}

/// QP 1 is a full member of the default partition, so limited members reach it too.
constexpr bool is_default_partition(std::uint16_t pkey) { return pkeys_match(pkey, kDefaultPkey); }

/// The number of packets, and so of PSNs, that a message takes. An empty message takes one.
constexpr std::uint32_t packets_for(std::uint32_t length, std::uint32_t mtu) {
  return length <= mtu ? 1 : ((length - 1) / mtu) + 1;
}

/// Base transport header. The pad count and version are not here: they follow from the rest.
struct Bth {
  static constexpr std::size_t kSize = 12;
  Opcode opcode{};
  bool solicited = false;
  /// MigReq. A QP with no alternate path is in the migrated state, and hardware sets the bit then.
  bool migrated = true;
  std::uint16_t pkey = kDefaultPkey;
  bool fecn = false;
  bool becn = false;
  Qpn dest_qp{};
  bool ack_request = false;
  Psn psn{};
  bool operator==(const Bth&) const = default;
};

struct XrcEth {
  std::uint32_t srq_number = 0;
  bool operator==(const XrcEth&) const = default;
};

struct Deth {
  std::uint32_t qkey = 0;
  Qpn source_qp{};
  bool operator==(const Deth&) const = default;
};

struct Feth {
  static constexpr std::uint8_t kRange = 0;
  static constexpr std::uint8_t kWholeRegion = 1;
  static constexpr std::uint8_t kGlobal = 1;
  static constexpr std::uint8_t kPersistent = 2;

  std::uint8_t scope = 0;
  std::uint8_t placement = 0;
  bool operator==(const Feth&) const = default;
};

struct Reth {
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
  std::uint32_t length = 0;
  bool operator==(const Reth&) const = default;
};

/// Follows the AtomicETH of a masked atomic.
struct AtomicMasks {
  /// The bits that are swapped, or the top bit of each field that is added to.
  std::uint64_t swap_or_boundary = 0;
  std::uint64_t compare = 0;
  bool operator==(const AtomicMasks&) const = default;
};

struct AtomicEth {
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
  std::uint64_t swap_or_add = 0;
  std::uint64_t compare = 0;
  AtomicMasks masks{};
  bool operator==(const AtomicEth&) const = default;
};

/// What an atomic leaves in a word that held `original`.
constexpr std::uint64_t atomic_result(Operation operation, const AtomicEth& atomic, std::uint64_t original) {
  const std::uint64_t operand = atomic.swap_or_add;
  const std::uint64_t mask = atomic.masks.swap_or_boundary;
  switch (operation) {
    case Operation::kFetchAdd: return original + operand;
    // With the top bits left out of the sum, no carry gets past them.
    case Operation::kMaskedFetchAdd:
      return ((original & ~mask) + (operand & ~mask)) ^ ((original ^ operand) & mask);
    case Operation::kMaskedCompareSwap:
      return ((original ^ atomic.compare) & atomic.masks.compare) == 0 ? (original & ~mask) | (operand & mask)
                                                                       : original;
    default: return original == atomic.compare ? operand : original;
  }
}

struct Aeth {
  Syndrome syndrome{};
  std::uint32_t msn = 0;
  bool operator==(const Aeth&) const = default;
};

struct AtomicAckEth {
  std::uint64_t original = 0;
  bool operator==(const AtomicAckEth&) const = default;
};

struct Immediate {
  /// The four bytes read as a big-endian number.
  std::uint32_t value = 0;
  bool operator==(const Immediate&) const = default;
};

struct Ieth {
  std::uint32_t rkey = 0;
  bool operator==(const Ieth&) const = default;
};

/// Every transport header. The opcode says which of them are on the wire; the others are ignored.
struct TransportHeaders {
  Bth bth{};
  XrcEth xrceth{};
  Deth deth{};
  Feth feth{};
  Reth reth{};
  AtomicEth atomic{};
  Aeth aeth{};
  AtomicAckEth atomic_ack{};
  Immediate immediate{};
  Ieth ieth{};

  std::size_t size() const { return Bth::kSize + bth.opcode.extension_bytes(); }
  bool operator==(const TransportHeaders&) const = default;
};

}  // namespace rocemu::wire
