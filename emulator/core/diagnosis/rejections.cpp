// Why a responder has rejected a request, or why a WQE has failed locally.
#include "emulator/abi/names.hpp"
#include "emulator/core/diagnosis/verdicts.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

Cause cause_of(memory::AccessError error) {
  switch (error) {
    using enum memory::AccessError;
    case kOutOfRange:
    case kUnreachable: return Cause::kBadRange;
    case kMissingRight: return Cause::kMissingRight;
    case kClientGone: return Cause::kPeerGone;
    default: return Cause::kBadKey;
  }
}

/// `key_name` is "lkey" or "rkey".
Verdict judge_access(const device::Device& device, std::string_view key_name, const abi::Sge& target,
                     abi::Flags<abi::Access> rights, memory::AccessError error) {
  const Cause cause = cause_of(error);
  const std::string key = fmt::format("{} {:#010x}", key_name, target.key);
  const std::string range = fmt::format("{} bytes at {:#x}", target.length, target.address);
  const memory::KeyTable::Entry* entry = device.keys().find(target.key);
  if (entry != nullptr && error == memory::AccessError::kOutOfRange)
    return blame(cause, "the range of {} is not inside the {} bytes at {:#x} that {} opens on {}", range,
                 entry->mr.length, entry->mr.iova, key, device.name());
  if (entry != nullptr && error == memory::AccessError::kMissingRight)
    return blame(cause, "{} on {} lacks the right {}, and has only [{}]", key, device.name(),
                 fmt::join(names_in(rights.without(entry->mr.access)), " and "),
                 fmt::join(names_in(entry->mr.access), " "));
  if (error == memory::AccessError::kUnreachable)
    return blame(cause, "the {} that {} opens on {} cannot all be reached: {}", range, key, device.name(),
                 error);
  return blame(cause, "{} on {} does not open the {}: {}", key, device.name(), range, error);
}

Verdict with_preface(std::string_view preface, Verdict verdict) {
  verdict.explanation.insert(0, preface);
  return verdict;
}

std::string describe_oversize(const transport::Rejection& rejection, std::optional<wire::Opcode> opcode) {
  if (opcode && opcode->service() == wire::Service::kUd)
    return fmt::format("the datagram takes {} bytes, which is its own {} and {} for the GRH,",
                       rejection.size + wire::kGrhSize, rejection.size, wire::kGrhSize);
  return fmt::format("the message has {}{} bytes,", opcode && opcode->ends_message() ? "" : "more than ",
                     rejection.size);
}

}  // namespace

Verdict judge_rejection(const device::Device& device, wire::Qpn qpn, const transport::Rejection& rejection,
                        std::optional<wire::Opcode> opcode) {
  const std::string preface = fmt::format("{} refuses the request, because ", device.name());
  const std::string_view reason = consequence_of(rejection.cause).explanation;
  const memory::AccessError error = rejection.error.value_or(memory::AccessError::kUnknownKey);
  const abi::Sge& target = rejection.target;
  switch (rejection.cause) {
    using enum transport::RejectionCause;
    case kNoReceive: return blame(Cause::kNoReceive, "{}{}", preface, reason);
    case kAfterGap: return blame(Cause::kLoss, "{}{}", preface, reason);
    case kForcedAccessError:
    case kForcedInvalidRequest:
    case kForcedOperationError: return blame(Cause::kInjected, "{}{}", preface, reason);
    case kRemoteAccess: return judge_access(device, "rkey", target, rejection.rights, error);
    case kReceiveAccess:
      return with_preface("in the receive's sg_list, ",
                          judge_access(device, "lkey", target, rejection.rights, error));
    case kBadInvalidation:
      return blame(cause_of(error), "{}rkey {:#010x} cannot be invalidated: {}", preface, target.key, error);
    case kReceiveTooSmall:
      return blame(Cause::kReceiveTooSmall, "{}{} and is larger than the receive buffer of {} bytes", preface,
                   describe_oversize(rejection, opcode), rejection.limit);
    case kNotEnabled:
      return blame(Cause::kMissingRight, "the qp_access_flags of QP {} on {} lack {}", qpn, device.name(),
                   fmt::join(names_in(rejection.rights), " or "));
    case kWrongMtu:
      return blame(Cause::kMtuMismatch, "a {} has {} bytes, and the MTU of QP {} on {} is {}",
                   opcode ? opcode->name() : "packet", rejection.size, qpn, device.name(), rejection.limit);
    case kBadLength:
      if (rejection.limit == 0) break;
      return blame(Cause::kInvalidRequest,
                   "{}its RETH announces {} bytes, which does not fit the {} that have come", preface,
                   rejection.limit, rejection.size);
    case kMisalignedAtomic:
      return blame(Cause::kInvalidRequest, "{}{}, and is {:#x}", preface, reason, target.address);
    case kTooManyRdAtomics:
      return blame(Cause::kInvalidRequest, "{}{}, which is {} there: max_rd_atomic must not be larger",
                   preface, reason, rejection.limit);
    case kUnknownSrq:
      return blame(Cause::kInvalidRequest, "{}{}: it names {:#x}", preface, reason, target.key);
    default: break;
  }
  return blame(Cause::kInvalidRequest, "{}{}", preface, reason);
}

Verdict judge_local_failure(const device::Device& device, const transport::QpContext& qp,
                            const transport::SendWqe& wqe, const transport::WqeFailure& failure) {
  const std::string preface = fmt::format("{} refuses the work request: ", device.name());
  if (failure.is_injected) return blame(Cause::kInjected, "{}{}", preface, failure.reason);
  if (!failure.error) return blame(Cause::kBadWork, "{}{}", preface, failure.reason);
  const abi::SendWqeHeader& request = wqe.request;
  if (request.opcode == abi::SendOpcode::kBind)
    return blame(cause_of(*failure.error),
                 "{}it binds rkey {:#010x} to {} bytes at {:#x} of lkey {:#010x}: {}", preface, request.rkey,
                 request.binding.length, request.remote_address, request.binding.mr_key, failure.reason);
  if (failure.status == abi::WcStatus::kBindError)
    return blame(cause_of(*failure.error), "{}it invalidates the key {:#010x}: {}", preface,
                 wqe.sges.empty() ? request.immediate : wqe.sges.front().key, failure.reason);

  const memory::SgList buffer = wqe.buffer();
  // Which of several SGEs was unmapped is not known.
  if (failure.error == memory::AccessError::kUnreachable && wqe.sges.size() > 1)
    return blame(Cause::kBadRange,
                 "{}in one of the {} entries of sg_list, the first of which is at {:#x}, {}", preface,
                 wqe.sges.size(), wqe.sges.front().address, *failure.error);
  const std::size_t index = transport::index_of_bad_sge(qp.sq.pd(), buffer);
  return with_preface(fmt::format("{}in sg_list[{}], ", preface, index),
                      judge_access(device, "lkey", wqe.sges.empty() ? abi::Sge{} : wqe.sges[index],
                                   buffer.rights, *failure.error));
}

}  // namespace rocemu::diagnosis
