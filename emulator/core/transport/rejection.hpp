// Why a responder cannot execute a request, and what hardware does about each cause.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "emulator/abi/event.hpp"
#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/counters.hpp"
#include "wire/psn.hpp"
#include "wire/syndrome.hpp"

namespace rocemu::transport {

enum class RejectionCause : std::uint8_t {
  kNoReceive,
  kUnsupportedOpcode,
  kOpcodeOutOfOrder,
  /// UC only: earlier packets of the message never came.
  kAfterGap,
  /// UC only: an earlier packet of the message was rejected.
  kRestOfMessage,
  kBadLength,
  /// The payload is larger than the path MTU, or is smaller and does not end its message.
  kWrongMtu,
  /// `qp_access_flags` lacks the right.
  kNotEnabled,
  kMisalignedAtomic,
  kTooManyRdAtomics,
  kRemoteAccess,
  kReceiveTooSmall,
  /// The receive's own SGEs give no access.
  kReceiveAccess,
  kBadInvalidation,
  kBadFlush,
  kUnknownSrq,
  // A fault rule asks for the NAK of that name.
  kForcedAccessError,
  kForcedInvalidRequest,
  kForcedOperationError,
};

constexpr bool is_forced(RejectionCause cause) { return cause >= RejectionCause::kForcedAccessError; }

struct Rejection {
  RejectionCause cause{};
  /// The first packet that was not executed.
  wire::Psn psn;
  std::optional<memory::AccessError> error{};
  /// The memory that the request names, or else the receive's bad SGE, and the rights that the access needs.
  abi::Sge target{};
  abi::Flags<abi::Access> rights{};
  /// For a length or a count that is wrong: its value, and the value that was allowed.
  std::uint64_t size = 0;
  std::uint64_t limit = 0;
};

/// What a responder does about a rejection.
struct Consequence {
  std::string_view explanation;
  /// RC answers with this NAK.
  wire::NakCode nak{};
  /// If this is set and the request was using a receive, that receive completes with it.
  std::optional<abi::WcStatus> receive_status{};
  /// Otherwise RC raises this event.
  abi::EventType event{};
  Counter counter{};
};

Consequence consequence_of(RejectionCause cause);

/// A request for a program that has just exited is counted as it would be a moment later, when its QP is
/// gone.
inline Counter counter_of(const Rejection& rejection) {
  return rejection.error == memory::AccessError::kClientGone ? Counter::kDropUnknownQp
                                                             : consequence_of(rejection.cause).counter;
}
std::string describe(const Rejection& rejection);

}  // namespace rocemu::transport
