#include "emulator/capture/analysis/request_log.hpp"

#include "emulator/capture/analysis/findings.hpp"

namespace rocemu::analysis {
namespace {

/// An answer may be lost behind the capture point, so requests are kept for a while after it.
constexpr std::size_t kAnsweredToKeep = 512;
constexpr std::size_t kMostInOneLog = 16'384;
constexpr std::size_t kMostInAllLogs = 400'000;
constexpr std::size_t kMostInOneLogWhenCrowded = 16;

}  // namespace

RequestLikeness RequestLikeness::of(const CapturedPacket& request) {
  RequestLikeness likeness{.opcode = request.opcode(),
                           .payload_size = request.payload_size,
                           .payload_digest = request.payload_digest};
  if (request.opcode().extension_bytes() == 0) return likeness;
  const wire::TransportHeaders& headers = request.headers;
  Hasher hasher;
  hasher.add(headers.reth.address | headers.atomic.address)
      .add(headers.reth.rkey | headers.atomic.rkey | headers.ieth.rkey);
  hasher.add(headers.reth.length)
      .add(headers.atomic.swap_or_add)
      .add(headers.atomic.compare)
      .add(headers.immediate.value);
  if (request.opcode().service() == wire::Service::kXrc) hasher.add(headers.xrceth.srq_number);
  if (request.opcode().has(wire::Extension::kAtomicMasks))
    hasher.add(headers.atomic.masks.swap_or_boundary).add(headers.atomic.masks.compare);
  likeness.extensions_digest = static_cast<std::uint32_t>(hasher.hash());
  return likeness;
}

std::string describe(const RequestLikeness& request) {
  if (request.payload_size == 0) return std::string{request.opcode.name()};
  return fmt::format("{} of {}", request.opcode.name(), counted(request.payload_size, "byte"));
}

wire::Family LoggedRequest::answer() const {
  switch (family()) {
    using enum wire::Family;
    case kReadRequest:
    case kFlush:
    case kAtomicWrite: return kReadResponse;
    case kAtomic: return kAtomicAcknowledge;
    default: return kAcknowledge;
  }
}

LoggedRequest& RequestLog::append(const LoggedRequest& request, bool expects_answers) {
  std::size_t most = expects_answers ? kMostInOneLog : kAnsweredToKeep;
  if (total_ > kMostInAllLogs) most = kMostInOneLogWhenCrowded;
  while (passed_ > kAnsweredToKeep || entries_.size() >= most) {
    entries_.pop_front();
    --total_;
    if (passed_ > 0) --passed_;
  }
  ++total_;
  return entries_.emplace_back(request);
}

const LoggedRequest* RequestLog::find(PsnPosition position) const {
  const auto found = std::ranges::upper_bound(entries_, position, {}, &LoggedRequest::end);
  return found != entries_.end() && found->position <= position ? &*found : nullptr;
}

}  // namespace rocemu::analysis
