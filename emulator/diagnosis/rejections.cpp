// Why a responder has refused a request.
#include "emulator/abi/names.hpp"
#include "emulator/diagnosis/peer.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

std::optional<abi::Segment> target_of(const wire::TransportHeaders& headers) {
  const wire::Opcode opcode = headers.bth.opcode;
  if (opcode.has(wire::Extension::kReth))
    return abi::Segment{headers.reth.address, headers.reth.length, headers.reth.rkey};
  if (opcode.has(wire::Extension::kAtomicEth))
    return abi::Segment{headers.atomic.address, wire::kAtomicSize, headers.atomic.rkey};
  return std::nullopt;
}

std::string_view right_for(wire::Opcode opcode) {
  switch (opcode.family()) {
    case wire::Family::kReadRequest: return describe(abi::Access::kRemoteRead);
    case wire::Family::kAtomic: return describe(abi::Access::kRemoteAtomic);
    case wire::Family::kFlush: return "the right to flush";
    default: return describe(abi::Access::kRemoteWrite);
  }
}

std::string explain_denial(const device::Device& device, memory::Fault fault,
                           const wire::TransportHeaders& headers, const abi::Segment& target) {
  const memory::KeyTable::Entry* entry = device.keys().find(target.key);
  if (entry != nullptr && fault == memory::Fault::kOutOfRange) {
    return fmt::format(
        "the range of {} bytes at {:#x} is not inside the {} bytes at {:#x} that rkey {:#010x} opens on {}",
        target.length, target.address, entry->region.length, entry->region.iova, target.key, device.name());
  }
  if (entry != nullptr && fault == memory::Fault::kMissingRight) {
    return fmt::format("rkey {:#010x} on {} lacks the right {}, and has only [{}]", target.key, device.name(),
                       right_for(headers.bth.opcode), fmt::join(names_in(entry->region.access), " "));
  }
  return fmt::format("rkey {:#010x} opens nothing on {}: {}", target.key, device.name(), fault);
}

}  // namespace

Cause cause_of(memory::Fault fault) {
  switch (fault) {
    using enum memory::Fault;
    case kOutOfRange:
    case kUnreachable: return Cause::kBadRange;
    case kMissingRight: return Cause::kMissingRight;
    case kClientGone: return Cause::kPeerGone;
    default: return Cause::kBadKey;
  }
}

Verdict judge_rejection(const device::Device& device, const transport::Rejection& rejection,
                        const wire::TransportHeaders* headers) {
  Verdict verdict{rejection.fault ? cause_of(*rejection.fault) : Cause::kInvalidRequest,
                  fmt::format("{} refuses the request, because {}{}", device.name(),
                              consequence_of(rejection.cause).explanation,
                              rejection.fault ? fmt::format(": {}", *rejection.fault) : "")};
  switch (rejection.cause) {
    using enum transport::Cause;
    case kNoReceive: verdict.cause = Cause::kNoReceive; break;
    case kReceiveTooSmall: verdict.cause = Cause::kReceiveTooSmall; break;
    case kAfterGap: verdict.cause = Cause::kLoss; break;
    case kForced: verdict.cause = Cause::kInjected; break;
    case kNotEnabled:
      verdict.cause = Cause::kMissingRight;
      if (headers != nullptr)
        verdict.explanation = fmt::format("the qp_access_flags of QP {} on {} lack {}", headers->bth.dest_qp,
                                          device.name(), right_for(headers->bth.opcode));
      break;
    case kRemoteAccess:
      if (const std::optional<abi::Segment> target = headers != nullptr ? target_of(*headers) : std::nullopt;
          target && rejection.fault)
        verdict.explanation = explain_denial(device, *rejection.fault, *headers, *target);
      break;
    default: break;
  }
  return verdict;
}

}  // namespace rocemu::diagnosis
