// The traits of each send opcode, and which QP types support it.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "emulator/abi/qp.hpp"

namespace rocemu::abi {

enum class OperationKind : std::uint8_t {
  kUnknown,
  kSend,
  kWrite,
  /// A local operation sends no packet.
  kLocal,
  // Each of the others has a response of its own, and counts against `max_rd_atomic`.
  kRead,
  kAtomic,
  kFlush,
  kAtomicWrite,
};

struct OperationTraits {
  /// The name without its `IBV_WR_` prefix.
  std::string_view name;
  OperationKind kind{};
  CqeOpcode cqe_opcode{};
};

constexpr OperationTraits traits_of(SendOpcode opcode) {
  using Kind = OperationKind;
  using Outcome = CqeOpcode;
  switch (opcode) {
    using enum SendOpcode;
    case kWrite: return {"RDMA_WRITE", Kind::kWrite, Outcome::kWrite};
    case kWriteWithImmediate: return {"RDMA_WRITE_WITH_IMM", Kind::kWrite, Outcome::kWrite};
    case kSend: return {"SEND", Kind::kSend, Outcome::kSend};
    case kSendWithImmediate: return {"SEND_WITH_IMM", Kind::kSend, Outcome::kSend};
    case kRead: return {"RDMA_READ", Kind::kRead, Outcome::kRead};
    case kCompareSwap: return {"ATOMIC_CMP_AND_SWP", Kind::kAtomic, Outcome::kCompareSwap};
    case kFetchAdd: return {"ATOMIC_FETCH_AND_ADD", Kind::kAtomic, Outcome::kFetchAdd};
    case kLocalInvalidate: return {"LOCAL_INV", Kind::kLocal, Outcome::kLocalInvalidate};
    case kBind: return {"BIND_MW", Kind::kLocal, Outcome::kBind};
    case kSendWithInvalidate: return {"SEND_WITH_INV", Kind::kSend, Outcome::kSend};
    case kTso: return {"TSO", Kind::kSend, Outcome::kTso};
    case kFlush: return {"FLUSH", Kind::kFlush, Outcome::kFlush};
    case kAtomicWrite: return {"ATOMIC_WRITE", Kind::kAtomicWrite, Outcome::kAtomicWrite};
    case kMaskedCompareSwap: return {"MASKED_CMP_AND_SWP", Kind::kAtomic, Outcome::kCompareSwap};
    case kMaskedFetchAdd: return {"MASKED_FETCH_AND_ADD", Kind::kAtomic, Outcome::kFetchAdd};
    case kReadWithInvalidate: return {"RDMA_READ_WITH_INV", Kind::kRead, Outcome::kRead};
  }
  return {"unknown"};
}

/// Each WQE is asked for its kind many times, and a table answers without a branch.
inline constexpr std::array<OperationKind, 256> kOperationKinds = [] {
  std::array<OperationKind, 256> kinds{};
  for (std::size_t raw = 0; raw < kinds.size(); ++raw)
    kinds[raw] = traits_of(static_cast<SendOpcode>(raw)).kind;
  return kinds;
}();

constexpr OperationKind kind_of(SendOpcode opcode) {
  return kOperationKinds[static_cast<std::size_t>(opcode)];
}

/// Whether the operation counts against `max_rd_atomic`. Such a WQE completes only on its own response, and
/// never on an ACK.
constexpr bool is_rd_atomic(SendOpcode opcode) { return kind_of(opcode) >= OperationKind::kRead; }

/// Whether the response is written to the WQE's SGEs.
constexpr bool brings_data(SendOpcode opcode) {
  return kind_of(opcode) == OperationKind::kRead || kind_of(opcode) == OperationKind::kAtomic;
}

constexpr bool has_immediate(SendOpcode opcode) {
  return opcode == SendOpcode::kSendWithImmediate || opcode == SendOpcode::kWriteWithImmediate;
}

constexpr bool takes_receive(SendOpcode opcode) {
  return kind_of(opcode) == OperationKind::kSend || has_immediate(opcode);
}

inline constexpr std::array kTypesWithSendQueue{QpType::kRc, QpType::kUc, QpType::kUd, QpType::kRawPacket,
                                                QpType::kXrcSend};

/// The rule behind `supports`, for the types that have a send queue.
consteval bool is_operation_of(QpType type, SendOpcode opcode) {
  const OperationKind kind = kind_of(opcode);
  if (type == QpType::kRawPacket) return opcode == SendOpcode::kSend || opcode == SendOpcode::kTso;
  if (kind == OperationKind::kUnknown || opcode == SendOpcode::kTso) return false;
  if (is_reliable(type)) return true;
  if (is_rd_atomic(opcode) || opcode == SendOpcode::kSendWithInvalidate) return false;
  return type == QpType::kUc || kind == OperationKind::kSend;
}

/// For each opcode, a bit for each QP type that supports it. Every WQE is checked against this.
inline constexpr std::array<std::uint16_t, 256> kSupportingTypes = []() consteval {
  std::array<std::uint16_t, 256> types{};
  for (std::size_t opcode = 0; opcode < types.size(); ++opcode) {
    for (const QpType type : kTypesWithSendQueue) {
      if (is_operation_of(type, static_cast<SendOpcode>(opcode)))
        types[opcode] |= static_cast<std::uint16_t>(1U << static_cast<unsigned>(type));
    }
  }
  return types;
}();

constexpr bool supports(QpType type, SendOpcode opcode) {
  constexpr QpType kHighest = std::ranges::max(kTypesWithSendQueue);
  static_assert(static_cast<unsigned>(kHighest) < 16, "each type needs a bit in kSupportingTypes");
  const unsigned types = kSupportingTypes[static_cast<std::size_t>(opcode)];
  return type <= kHighest && ((types >> static_cast<unsigned>(type)) & 1U) != 0;
}

}  // namespace rocemu::abi
