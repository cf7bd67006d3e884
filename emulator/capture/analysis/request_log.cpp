#include "emulator/capture/analysis/request_log.hpp"

#include "emulator/capture/analysis/findings.hpp"

namespace rocemu::analysis {
namespace {

/// A response may be lost behind the capture point, so requests are kept for a while after it.
constexpr std::size_t kRetiredToKeep = 512;
constexpr std::size_t kMaxInOneLog = 16'384;
constexpr std::size_t kMaxInAllLogs = 400'000;
constexpr std::size_t kMaxInOneLogUnderPressure = 16;

}  // namespace

RequestFingerprint RequestFingerprint::of(const CapturedPacket& request) {
  RequestFingerprint fingerprint{.opcode = request.opcode(),
                                 .payload_size = request.payload_size,
                                 .payload_digest = request.payload_digest};
  if (request.opcode().extension_bytes() == 0) return fingerprint;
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
  fingerprint.extensions_digest = static_cast<std::uint32_t>(hasher.hash());
  return fingerprint;
}

std::string describe(const RequestFingerprint& request) {
  if (request.payload_size == 0) return std::string{request.opcode.name()};
  return fmt::format("{} of {}", request.opcode.name(), counted(request.payload_size, "byte"));
}

bool LoggedRequest::is_repeated_by(const CapturedPacket& repeat, PsnPosition at, Mtu mtu) const {
  if (is_violation || (at != position && !mtu.is_certain)) return true;
  if (lacks_headers || !repeat.has_all_headers()) return span > 1 || repeat.opcode() == fingerprint.opcode;
  if (family() != wire::Family::kReadRequest)
    return fingerprint.has_same_form(RequestFingerprint::of(repeat));
  const std::uint64_t offset = static_cast<std::uint64_t>(at - position) * mtu.bytes;
  return repeat.opcode() == fingerprint.opcode && wire::resumes_read(target, offset, repeat.headers.reth);
}

void LoggedRequest::note_repeat(PsnPosition at, Time now) {
  time = now;
  is_repeated = true;
  resumed_at = at;
  has_reported_gap = false;
}

LoggedRequest& RequestLog::append(const LoggedRequest& request, bool expects_responses) {
  std::size_t most = expects_responses ? kMaxInOneLog : kRetiredToKeep;
  if (total_ > kMaxInAllLogs) most = kMaxInOneLogUnderPressure;
  while (retired_ > kRetiredToKeep || entries_.size() >= most) {
    entries_.pop_front();
    --total_;
    if (retired_ > 0) --retired_;
  }
  ++total_;
  if (request.is_rd_atomic()) last_rd_atomic_ = request.position;
  return entries_.emplace_back(request);
}

const LoggedRequest* RequestLog::find(PsnPosition position) const {
  const auto found = std::ranges::upper_bound(entries_, position, {}, &LoggedRequest::end);
  return found != entries_.end() && found->position <= position ? &*found : nullptr;
}

}  // namespace rocemu::analysis
