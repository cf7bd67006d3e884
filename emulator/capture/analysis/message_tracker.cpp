#include "emulator/capture/analysis/message_tracker.hpp"

#include <algorithm>
#include <limits>

#include "wire/message_rules.hpp"

namespace rocemu::analysis {

using wire::Family;

namespace {

std::string describe_bounds(wire::Opcode opcode, wire::PayloadBounds bounds) {
  if (bounds.least != bounds.most) return fmt::format("{} to {} bytes", bounds.least, bounds.most);
  if (opcode.ends_message()) return counted(bounds.most, "byte");
  return fmt::format("the path MTU of {} bytes", bounds.most);
}

}  // namespace

bool MessageTracker::accept(const CapturedPacket& request, PsnPosition position, std::uint32_t span, Mtu mtu,
                            bool is_late) {
  const wire::Opcode opcode = request.opcode();
  if (in_progress() != nullptr) longest_message_ = std::max(longest_message_, position + 1 - message_.first);
  bool is_legal = check_order(request, mtu);
  if (opcode.starts_message() || opcode.family() != message_.family) {
    end();
    begin(request, position);
  }
  is_legal = is_legal && check_length(request, mtu);
  extend(request, position + span);
  context_.notify(&Observer::on_request, RequestEvent{.flow = flow_,
                                                      .packet = request,
                                                      .position = position,
                                                      .order = RequestEvent::Order::kNext,
                                                      .message = &message_,
                                                      .is_late = is_late,
                                                      .is_violation = !is_legal});
  previous_ = {request.frame, opcode, request.headers.bth.ack_request, request.payload_size};
  knows_boundary_ = true;
  // One fault must not make the packets after it look wrong.
  if (!is_legal) {
    message_.has_end = false;
    lose_track();
  } else if (opcode.ends_message()) {
    end();
  }
  return is_legal;
}

void MessageTracker::lose_track() {
  end();
  knows_boundary_ = false;
  context_.notify(&Observer::on_discontinuity, flow_);
}

bool MessageTracker::check_order(const CapturedPacket& request, Mtu mtu) {
  Findings& findings = context_.findings;
  const wire::Opcode opcode = request.opcode();
  if (opcode.family() == Family::kUndefined) {
    findings
        .add(Kind::kBadOpcode, {&flow_, request.frame}, "{} sends an opcode that is reserved.", flow_.sender)
        .expected_and_seen(fmt::format("an opcode of {}", opcode.service()), describe(opcode));
    return false;
  }
  if (!knows_boundary_) {
    if (previous_.frame == 0 && !opcode.starts_message()) {
      findings.add(Kind::kMidMessage, {&flow_, request.frame}, "the capture joins {} in the middle of a {}.",
                   flow_.sender, opcode.family());
    }
    return true;
  }
  if (wire::may_follow(message_.family, opcode)) return true;

  // If two packets do not go together, the earlier is blamed when it does not look like its own opcode. A
  // last packet asks for an ACK, while the others are full and seldom do.
  const bool looks_unfinished = !previous_.ack_request && previous_.payload_size == mtu.bytes;
  const bool blames_previous =
      flow_.is_reliable() &&
      (opcode.starts_message() ? previous_.ack_request
                               : looks_unfinished && previous_.opcode.family() == opcode.family());
  if (blames_previous) {
    findings
        .add(Kind::kBadOpcode, {&flow_, previous_.frame, request.frame},
             "{} sends {}, and then {} at frame {}.", flow_.sender, previous_.opcode.name(), opcode.name(),
             request.frame)
        .expected_and_seen(opcode.starts_message() ? "the end of a message" : "a first or middle packet",
                           previous_.opcode.name());
    return false;
  }
  findings
      .add(Kind::kBadOpcode, {&flow_, request.frame, previous_.frame}, "{} sends {} {}.", flow_.sender,
           opcode.name(),
           previous_.frame == 0
               ? "as its first request"
               : fmt::format("after the {} of frame {}", previous_.opcode.name(), previous_.frame))
      .expected_and_seen(in_progress() != nullptr ? fmt::format("{0}-middle or {0}-last", message_.family)
                                                  : "the start of a message",
                         opcode.name());
  return false;
}

bool MessageTracker::check_length(const CapturedPacket& request, Mtu mtu) {
  const wire::Opcode opcode = request.opcode();
  const std::uint32_t size = request.payload_size;
  if (!wire::is_legal_message_length(request.headers.reth.length)) {
    context_.findings
        .add(Kind::kBadLength, {&flow_, request.frame}, "{} announces a message that is too long.",
             flow_.sender)
        .expected_and_seen("at most 2 GiB", counted(request.headers.reth.length, "byte"));
    return false;
  }
  wire::PayloadBounds bounds = wire::payload_bounds(opcode, mtu.bytes);
  if (!opcode.ends_message() && !mtu.is_certain) {
    // The estimate is only an upper bound, so any smaller MTU may be the real one.
    if (!wire::is_mtu(size)) return blame_length(request, "a path MTU");
    bounds.least = 0;
  }
  if (!bounds.contains(size)) return blame_length(request, describe_bounds(opcode, bounds));
  return opcode.family() != Family::kWrite || !knows_length_ || check_write_length(request);
}

bool MessageTracker::check_write_length(const CapturedPacket& request) {
  const std::uint32_t announced = message_.headers.reth.length;
  if (wire::fits_write_length(request.opcode(), message_.length + request.payload_size, announced))
    return true;
  const std::uint64_t left = announced - message_.length;
  const bool is_last = request.opcode().ends_message();
  const std::uint64_t related_frame = request.opcode().starts_message() ? 0 : message_.first_frame;
  return blame_length(
      request,
      fmt::format("{}{}, since {} announces {}", is_last ? "" : "a last packet of ", counted(left, "byte"),
                  related_frame == 0 ? "its RETH" : fmt::format("frame {}", related_frame), announced),
      related_frame);
}

bool MessageTracker::blame_length(const CapturedPacket& request, const std::string& expected,
                                  std::uint64_t related_frame) {
  context_.findings
      .add(Kind::kBadLength, {&flow_, request.frame, related_frame}, "the {} from {} has the wrong length.",
           request.opcode().name(), flow_.sender)
      .expected_and_seen(expected, counted(request.payload_size, "byte"));
  return false;
}

void MessageTracker::begin(const CapturedPacket& request, PsnPosition position) {
  const wire::Opcode opcode = request.opcode();
  message_ = {.family = opcode.family(),
              .first_frame = request.frame,
              .time = request.time,
              .first = position,
              .headers = request.headers,
              .has_start = opcode.starts_message()};
  knows_length_ = opcode.starts_message() && request.has_all_headers();
  if (knows_length_) note_region(request.headers);
}

void MessageTracker::extend(const CapturedPacket& request, PsnPosition end) {
  const bool asks_for_data = message_.family == Family::kReadRequest || message_.family == Family::kAtomic;
  const std::uint32_t size =
      asks_for_data ? wire::remote_target(request.headers).length : request.payload_size;
  message_.length += size;
  flow_.stats.bytes += size;
  message_.end = end;
  message_.last_frame = request.frame;
  message_.last_opcode = request.opcode();
  message_.has_end = request.opcode().ends_message();
  message_.headers.immediate = request.headers.immediate;
  message_.headers.ieth = request.headers.ieth;
}

void MessageTracker::end() {
  if (in_progress() == nullptr) return;
  FlowStats& stats = flow_.stats;
  ++(message_.is_whole() ? stats.messages.at(static_cast<std::size_t>(message_.family))
                         : stats.partial_messages);
  context_.notify(&Observer::on_message, flow_, message_);
  message_.family = Family::kUndefined;
}

void MessageTracker::note_region(const wire::TransportHeaders& headers) {
  const Family family = headers.bth.opcode.family();
  const wire::Reth target = wire::remote_target(headers);
  if (target.length == 0) return;
  FlowStats& stats = flow_.stats;
  if (stats.regions.size() == FlowStats::kMaxRegions && !stats.regions.contains(target.rkey)) {
    stats.has_more_regions = true;
    return;
  }
  MrUsage& use =
      stats.regions.try_emplace(target.rkey, MrUsage{target.address, target.address}).first->second;
  const std::uint64_t room = std::numeric_limits<std::uint64_t>::max() - target.address;
  use.first_address = std::min(use.first_address, target.address);
  use.last_address =
      std::max(use.last_address, target.address + std::min<std::uint64_t>(target.length - 1, room));
  use.is_written |= family == Family::kWrite || family == Family::kAtomicWrite;
  use.is_read |= family == Family::kReadRequest;
  use.has_atomics |= family == Family::kAtomic;
}

}  // namespace rocemu::analysis
