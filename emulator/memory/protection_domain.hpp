// Checked access to client memory. The transports reach memory through nothing else.
#pragma once

#include <optional>
#include <string_view>

#include "emulator/memory/address_space.hpp"
#include "emulator/memory/key_table.hpp"

namespace rocemu::memory {

enum class Fault : std::uint8_t {
  kUnknownKey,
  kWrongDomain,
  kOutOfRange,
  kMissingRight,
  kUnreachable,
  kClientGone
};

std::string_view describe(Fault fault);

/// A message's place in memory, and the rights that its use needs. A local read needs none.
struct Buffer {
  std::span<const abi::Segment> segments;
  abi::Flags<abi::Access> rights;
};

/// How far an access came: every byte before `bytes` was moved.
struct Transfer {
  std::size_t bytes = 0;
  std::optional<Fault> fault;
};

/// Keys are looked up again on every access, so a region that is deregistered in mid-message is never
/// touched afterwards.
class ProtectionDomain {
 public:
  ProtectionDomain(const KeyTable& keys, AddressSpace& space) : keys_{keys}, space_{space} {}

  /// Checks key, domain, range and rights without touching memory. Empty segments always pass.
  std::optional<Fault> check(const Buffer& buffer) const;

  /// Moves bytes between `pieces` and the buffer, starting `offset` bytes into it.
  Transfer read(const Buffer& buffer, std::uint64_t offset, std::span<const MutableBytes> pieces) const;
  Transfer write(const Buffer& buffer, std::uint64_t offset, std::span<const Bytes> pieces) const;

  Transfer read(const Buffer& buffer, MutableBytes bytes) const { return read(buffer, 0, {&bytes, 1}); }
  Transfer write(const Buffer& buffer, Bytes bytes) const { return write(buffer, 0, {&bytes, 1}); }

 private:
  struct Translation {
    std::uint64_t address = 0;
    std::optional<Fault> fault;
  };

  Translation translate(const abi::Segment& segment, abi::Flags<abi::Access> rights) const;

  template <typename Piece, typename Move>
  Transfer transfer(const Buffer& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                    Move move) const;

  const KeyTable& keys_;
  AddressSpace& space_;
};

}  // namespace rocemu::memory
