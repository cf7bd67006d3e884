// Why a responder cannot execute a request, and what hardware does about each cause.
#pragma once

#include <optional>
#include <string>

#include "emulator/abi/event.hpp"
#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/counters.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::transport {

enum class Cause : std::uint8_t {
  kNoReceive,
  kUnsupportedOpcode,
  kOpcodeOutOfOrder,
  /// Of UC: earlier packets of the message never came.
  kAfterGap,
  /// Of UC: an earlier packet of the message was refused.
  kRestOfMessage,
  kBadLength,
  /// The payload is larger than the path MTU, or is smaller and does not end its message.
  kWrongMtu,
  kNotEnabled,
  kMisalignedAtomic,
  kTooManyRdAtomics,
  kRemoteAccess,
  kReceiveTooSmall,
  kReceiveFault,
  kBadInvalidation,
  kBadFlush,
  kUnknownSrq,
  /// A fault rule asks for a remote access error.
  kForced,
};

struct Rejection {
  Cause cause{};
  /// The first packet that was not executed.
  wire::Psn psn;
  std::optional<memory::AccessError> error{};
  /// The memory that it names, or the receive's SGE at fault, and the rights that it needs there.
  abi::Sge target{};
  abi::Flags<abi::Access> rights{};
  /// Where something is too large or too small: how large it is, and what it had to be.
  std::uint64_t size = 0;
  std::uint64_t limit = 0;
};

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

Consequence consequence_of(Cause cause);

/// A request that meets a program which has just gone counts as it would a moment later, when its QP is gone.
inline Counter counter_of(const Rejection& rejection) {
  return rejection.error == memory::AccessError::kClientGone ? Counter::kDropUnknownQp
                                                             : consequence_of(rejection.cause).counter;
}
std::string describe(const Rejection& rejection);

}  // namespace rocemu::transport
