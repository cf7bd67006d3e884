// The BTH opcode, and the one table that says what each opcode means and carries.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rocemu::wire {

/// The top three bits of an opcode, except in those that are this project's own.
enum class Service : std::uint8_t { kRc, kUc, kRd, kUd, kCnp, kXrc, kReserved, kVendor };

/// The low five bits of an opcode, and then the operations that have a vendor opcode.
enum class Operation : std::uint8_t {
  kSendFirst = 0x00,
  kSendMiddle,
  kSendLast,
  kSendLastImmediate,
  kSendOnly,
  kSendOnlyImmediate,
  kWriteFirst,
  kWriteMiddle,
  kWriteLast,
  kWriteLastImmediate,
  kWriteOnly,
  kWriteOnlyImmediate,
  kReadRequest,
  kReadResponseFirst,
  kReadResponseMiddle,
  kReadResponseLast,
  kReadResponseOnly,
  kAcknowledge,
  kAtomicAcknowledge,
  kCompareSwap,
  kFetchAdd,
  kSendLastInvalidate = 0x16,
  kSendOnlyInvalidate,
  kFlush = 0x1C,
  kAtomicWrite,
  kMaskedCompareSwap = 0x20,
  kMaskedFetchAdd,
};

inline constexpr std::size_t kOperationCount = static_cast<std::size_t>(Operation::kMaskedFetchAdd) + 1;

/// The kind of message that a packet is part of.
enum class Family : std::uint8_t {
  kUndefined,
  kSend,
  kWrite,
  kReadRequest,
  kAtomic,
  kFlush,
  kAtomicWrite,
  kReadResponse,
  kAcknowledge,
  kAtomicAcknowledge,
  kCnp,
};

/// Where a packet stands in its message.
enum class Position : std::uint8_t { kFirst, kMiddle, kLast, kOnly };

constexpr Position position_in_message(bool first, bool last) {
  if (first) return last ? Position::kOnly : Position::kFirst;
  return last ? Position::kLast : Position::kMiddle;
}

/// The headers that can follow the BTH, in the order in which they stand on the wire.
enum class Extension : std::uint8_t {
  kXrcEth,
  kDeth,
  kFeth,
  kReth,
  kAtomicEth,
  kAtomicMasks,
  kAeth,
  kAtomicAckEth,
  kImmediate,
  kIeth,
};

namespace opcode_table {

inline constexpr std::array<std::uint8_t, 10> kExtensionSizes{4, 8, 4, 16, 28, 16, 4, 8, 4, 4};

/// Masked atomics have no public encoding. Ours are the two opcodes from here for RC, and the next two for
/// XRC.
inline constexpr unsigned kFirstMaskedOpcode = 0xF0;

constexpr std::uint8_t encode(Service service, Operation operation) {
  const auto number = static_cast<unsigned>(operation);
  if (operation < Operation::kMaskedCompareSwap)
    return static_cast<std::uint8_t>(static_cast<unsigned>(service) << 5U | number);
  return static_cast<std::uint8_t>(kFirstMaskedOpcode + (service == Service::kXrc ? 2 : 0) + (number & 1U));
}

template <typename... Extensions>
constexpr std::uint16_t set_of(Extensions... extensions) {
  return static_cast<std::uint16_t>((0U | ... | (1U << static_cast<unsigned>(extensions))));
}

struct Traits {
  Family family = Family::kUndefined;
  Position position = Position::kOnly;
  std::uint16_t extensions = 0;
  std::uint8_t extension_bytes = 0;
  Service service{};
  Operation operation{};
};

struct Row {
  std::string_view name;
  Traits traits{};
};

/// The operations as RC has them. The other services are derived from these.
inline constexpr auto kReliableRows = []() -> std::array<Row, kOperationCount> {
  using enum Extension;
  using enum Family;
  using enum Position;
  return {{
      {"send-first", {kSend, kFirst}},
      {"send-middle", {kSend, kMiddle}},
      {"send-last", {kSend, kLast}},
      {"send-last-immediate", {kSend, kLast, set_of(kImmediate)}},
      {"send-only", {kSend, kOnly}},
      {"send-only-immediate", {kSend, kOnly, set_of(kImmediate)}},
      {"write-first", {kWrite, kFirst, set_of(kReth)}},
      {"write-middle", {kWrite, kMiddle}},
      {"write-last", {kWrite, kLast}},
      {"write-last-immediate", {kWrite, kLast, set_of(kImmediate)}},
      {"write-only", {kWrite, kOnly, set_of(kReth)}},
      {"write-only-immediate", {kWrite, kOnly, set_of(kReth, kImmediate)}},
      {"read-request", {kReadRequest, kOnly, set_of(kReth)}},
      {"read-response-first", {kReadResponse, kFirst, set_of(kAeth)}},
      {"read-response-middle", {kReadResponse, kMiddle}},
      {"read-response-last", {kReadResponse, kLast, set_of(kAeth)}},
      {"read-response-only", {kReadResponse, kOnly, set_of(kAeth)}},
      {"acknowledge", {kAcknowledge, kOnly, set_of(kAeth)}},
      {"atomic-acknowledge", {kAtomicAcknowledge, kOnly, set_of(kAeth, kAtomicAckEth)}},
      {"compare-swap", {kAtomic, kOnly, set_of(kAtomicEth)}},
      {"fetch-add", {kAtomic, kOnly, set_of(kAtomicEth)}},
      {},
      {"send-last-invalidate", {kSend, kLast, set_of(kIeth)}},
      {"send-only-invalidate", {kSend, kOnly, set_of(kIeth)}},
      {},
      {},
      {},
      {},
      {"flush", {kFlush, kOnly, set_of(kFeth, kReth)}},
      {"atomic-write", {kAtomicWrite, kOnly, set_of(kReth)}},
      {},
      {},
      {"masked-compare-swap", {kAtomic, kOnly, set_of(kAtomicEth, kAtomicMasks)}},
      {"masked-fetch-add", {kAtomic, kOnly, set_of(kAtomicEth, kAtomicMasks)}},
  }};
}();

constexpr bool is_response(Family family) {
  return family == Family::kReadResponse || family == Family::kAcknowledge ||
         family == Family::kAtomicAcknowledge;
}

constexpr Row derive_row(Service service, Operation operation) {
  Row row = kReliableRows[static_cast<unsigned>(operation)];
  switch (service) {
    case Service::kRc: return row;
    case Service::kUc: return operation <= Operation::kWriteOnlyImmediate ? row : Row{};
    case Service::kUd:
      if (operation != Operation::kSendOnly && operation != Operation::kSendOnlyImmediate) return {};
      row.traits.extensions |= set_of(Extension::kDeth);
      return row;
    case Service::kXrc:
      if (row.traits.family == Family::kUndefined || is_response(row.traits.family)) return row;
      row.traits.extensions |= set_of(Extension::kXrcEth);
      return row;
    case Service::kCnp: return operation == Operation{1} ? Row{"notification", {Family::kCnp}} : Row{};
    default: return {};
  }
}

inline constexpr std::array<Row, 256> kRows = [] {
  std::array<Row, 256> rows{};
  const auto add = [&](Service service, Operation operation) {
    Row& row = rows[encode(service, operation)] = derive_row(service, operation);
    row.traits.service = service;
    row.traits.operation = operation;
    for (unsigned bit = 0; bit < kExtensionSizes.size(); ++bit) {
      if ((row.traits.extensions >> bit & 1U) != 0) row.traits.extension_bytes += kExtensionSizes[bit];
    }
  };
  for (unsigned raw = 0; raw < rows.size(); ++raw)
    add(static_cast<Service>(raw >> 5U), static_cast<Operation>(raw & 0x1FU));
  for (const Service service : {Service::kRc, Service::kXrc}) {
    add(service, Operation::kMaskedCompareSwap);
    add(service, Operation::kMaskedFetchAdd);
  }
  return rows;
}();

/// Every packet looks its opcode up many times. Without the names, an entry is one word.
inline constexpr std::array<Traits, 256> kTraits = [] {
  std::array<Traits, 256> traits{};
  for (std::size_t raw = 0; raw < traits.size(); ++raw) traits[raw] = kRows[raw].traits;
  return traits;
}();

}  // namespace opcode_table

/// Any of the 256 values. Reserved ones have the family `kUndefined` and no extension headers.
class Opcode {
 public:
  constexpr Opcode() = default;
  explicit constexpr Opcode(std::uint8_t raw) : raw_{raw} {}
  constexpr Opcode(Service service, Operation operation) : raw_{opcode_table::encode(service, operation)} {}

  /// The opcode for one packet of a send, write or read response. Only final packets carry an immediate.
  static constexpr Opcode for_data(Service service, Family family, Position position, bool immediate) {
    using enum Operation;
    using ByPosition = std::array<Operation, 4>;
    ByPosition operations{kReadResponseFirst, kReadResponseMiddle, kReadResponseLast, kReadResponseOnly};
    if (family == Family::kSend) {
      operations = immediate ? ByPosition{kSendFirst, kSendMiddle, kSendLastImmediate, kSendOnlyImmediate}
                             : ByPosition{kSendFirst, kSendMiddle, kSendLast, kSendOnly};
    } else if (family == Family::kWrite) {
      operations = immediate ? ByPosition{kWriteFirst, kWriteMiddle, kWriteLastImmediate, kWriteOnlyImmediate}
                             : ByPosition{kWriteFirst, kWriteMiddle, kWriteLast, kWriteOnly};
    }
    return {service, operations[static_cast<unsigned>(position)]};
  }

  constexpr std::uint8_t raw() const { return raw_; }
  constexpr Service service() const { return traits().service; }
  constexpr Operation operation() const { return traits().operation; }
  /// The operation's name, or nothing for a reserved opcode.
  constexpr std::string_view name() const { return opcode_table::kRows[raw_].name; }
  constexpr Family family() const { return traits().family; }
  constexpr Position position() const { return traits().position; }
  constexpr bool is_response() const { return opcode_table::is_response(family()); }
  constexpr bool starts_message() const {
    return position() == Position::kFirst || position() == Position::kOnly;
  }
  constexpr bool ends_message() const {
    return position() == Position::kLast || position() == Position::kOnly;
  }
  constexpr bool has(Extension extension) const {
    return (traits().extensions & opcode_table::set_of(extension)) != 0;
  }
  constexpr bool has_only(Extension extension) const {
    return traits().extensions == opcode_table::set_of(extension);
  }
  constexpr std::size_t extension_bytes() const { return traits().extension_bytes; }
  constexpr bool operator==(const Opcode&) const = default;

 private:
  constexpr const opcode_table::Traits& traits() const { return opcode_table::kTraits[raw_]; }

  std::uint8_t raw_ = 0;
};

}  // namespace rocemu::wire
