#include "emulator/core/transport/rejection.hpp"

#include <fmt/format.h>

#include "wire/format.hpp"

namespace rocemu::transport {

Consequence consequence_of(RejectionCause cause) {
  using enum abi::EventType;
  using enum Counter;
  using abi::WcStatus;
  using wire::NakCode;
  const auto invalid = [](std::string_view explanation, std::optional<WcStatus> status,
                          abi::EventType event) {
    return Consequence{explanation, NakCode::kInvalidRequest, status, event, kDropInvalidRequest};
  };

  switch (cause) {
    // RC answers this one with an RNR NAK, and nothing fails.
    case RejectionCause::kNoReceive:
      return {.explanation = "no receive is posted", .counter = kDropNoReceive};
    case RejectionCause::kUnsupportedOpcode:
      return invalid("its opcode is not supported", std::nullopt, kQpRequestError);
    case RejectionCause::kOpcodeOutOfOrder:
      return invalid("its opcode does not follow the one before", std::nullopt, kQpRequestError);
    case RejectionCause::kAfterGap:
      return invalid("an earlier packet of its message was lost", std::nullopt, kQpRequestError);
    case RejectionCause::kRestOfMessage:
      return invalid("an earlier packet of its message was refused", std::nullopt, kQpRequestError);
    case RejectionCause::kBadLength:
      return invalid("its length is wrong", WcStatus::kLocalLengthError, kQpRequestError);
    case RejectionCause::kWrongMtu:
      return invalid("its length is wrong: do the path MTUs differ?", WcStatus::kLocalLengthError,
                     kQpRequestError);
    case RejectionCause::kNotEnabled:
      return invalid("qp_access_flags does not allow the operation", std::nullopt, kQpRequestError);
    case RejectionCause::kMisalignedAtomic:
      return invalid("an atomic's address must be a multiple of 8", std::nullopt, kQpAccessError);
    case RejectionCause::kTooManyRdAtomics:
      return invalid("more reads and atomics are outstanding than max_dest_rd_atomic", std::nullopt,
                     kQpAccessError);
    case RejectionCause::kRemoteAccess:
      return {"its rkey gives no access", NakCode::kRemoteAccessError, WcStatus::kLocalAccessError,
              kQpAccessError, kDropAccessDenied};
    case RejectionCause::kBadInvalidation:
      return {"the key that it names cannot be invalidated", NakCode::kRemoteAccessError,
              WcStatus::kBindError, kQpAccessError, kDropAccessDenied};
    case RejectionCause::kForcedAccessError:
      return {"a fault rule says so", NakCode::kRemoteAccessError, WcStatus::kLocalAccessError,
              kQpAccessError, kDropAccessDenied};
    case RejectionCause::kForcedInvalidRequest:
      return invalid("a fault rule says so", std::nullopt, kQpRequestError);
    case RejectionCause::kForcedOperationError:
      return {"a fault rule says so", NakCode::kRemoteOperationalError, std::nullopt, kQpFatal,
              kDropReceiveError};
    case RejectionCause::kBadFlush:
      return invalid("its FETH has a reserved value", std::nullopt, kQpRequestError);
    case RejectionCause::kUnknownSrq:
      return {"the QP's XRC domain has no SRQ with its number, or the number changes within a message",
              NakCode::kRemoteAccessError, std::nullopt, kQpAccessError, kDropAccessDenied};
    case RejectionCause::kReceiveTooSmall:
      return {"the message is larger than the receive buffer", NakCode::kInvalidRequest,
              WcStatus::kLocalLengthError, kQpRequestError, kDropReceiveError};
    case RejectionCause::kReceiveAccess:
      return {"the receive's sg_list gives no access", NakCode::kRemoteOperationalError,
              WcStatus::kLocalProtectionError, kQpFatal, kDropReceiveError};
  }
  return {};
}

std::string describe(const Rejection& rejection) {
  return fmt::format("the peer's request at PSN {} was refused, because {}{}", rejection.psn,
                     consequence_of(rejection.cause).explanation,
                     rejection.error ? fmt::format(": {}", *rejection.error) : "");
}

}  // namespace rocemu::transport
