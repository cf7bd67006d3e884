#include "emulator/capture/analysis/message_tracker.hpp"

#include <limits>

namespace rocemu::analysis {

using wire::Family;

bool MessageTracker::accept(const CapturedPacket& request, PsnPosition position, std::uint32_t span, Mtu mtu,
                            bool is_late) {
  const wire::Opcode opcode = request.opcode();
  bool is_legal = check_order(request, mtu);
  if (opcode.starts_message() || opcode.family() != message_.family) {
    end();
    begin(request, position);
  }
  is_legal = is_legal && check_length(request, mtu);
  extend(request, position + span);
  surroundings_.tell(&Observer::on_request, RequestEvent{.flow = flow_,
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
  surroundings_.tell(&Observer::on_discontinuity, flow_);
}

bool MessageTracker::check_order(const CapturedPacket& request, Mtu mtu) {
  Findings& findings = surroundings_.findings;
  const wire::Opcode opcode = request.opcode();
  if (opcode.family() == Family::kUndefined) {
    findings
        .add(Kind::kBadOpcode, {&flow_, request.frame}, "{} sends an opcode that is reserved.", flow_.sender)
        .contrast(fmt::format("an opcode of {}", opcode.service()), describe(opcode));
    return false;
  }
  if (!knows_boundary_) {
    if (previous_.frame == 0 && !opcode.starts_message()) {
      findings.add(Kind::kMidMessage, {&flow_, request.frame}, "the capture joins {} in the middle of a {}.",
                   flow_.sender, opcode.family());
    }
    return true;
  }
  if (opcode.starts_message() ? in_progress() == nullptr : opcode.family() == message_.family) return true;

  // Of two packets that do not go together, blame the earlier if it is unlike its own opcode: a last packet
  // asks for an ACK, and the others are full and seldom do.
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
        .contrast(opcode.starts_message() ? "the end of a message" : "a first or middle packet",
                  previous_.opcode.name());
    return false;
  }
  findings
      .add(Kind::kBadOpcode, {&flow_, request.frame, previous_.frame}, "{} sends {} {}.", flow_.sender,
           opcode.name(),
           previous_.frame == 0
               ? "as its first request"
               : fmt::format("after the {} of frame {}", previous_.opcode.name(), previous_.frame))
      .contrast(in_progress() != nullptr ? fmt::format("{0}-middle or {0}-last", message_.family)
                                         : "the start of a message",
                opcode.name());
  return false;
}

bool MessageTracker::check_length(const CapturedPacket& request, Mtu mtu) {
  const wire::Opcode opcode = request.opcode();
  const std::uint32_t size = request.payload_size;
  if (request.headers.reth.length > wire::kMaxMessageSize) {
    surroundings_.findings
        .add(Kind::kBadLength, {&flow_, request.frame}, "{} announces a message that is too long.",
             flow_.sender)
        .contrast("at most 2 GiB", counted(request.headers.reth.length, "byte"));
    return false;
  }
  if (opcode.family() != Family::kSend && opcode.family() != Family::kWrite) {
    const std::uint32_t wanted = opcode.family() == Family::kAtomicWrite ? wire::kAtomicSize : 0;
    return size == wanted || blame_length(request, counted(wanted, "byte"));
  }
  if (!opcode.ends_message() && (mtu.is_certain ? size != mtu.bytes : !wire::is_mtu(size)))
    return blame_length(request,
                        mtu.is_certain ? fmt::format("the path MTU of {} bytes", mtu.bytes) : "a path MTU");
  const std::uint32_t least = opcode.position() == wire::Position::kLast ? 1 : 0;
  if (size < least || size > mtu.bytes)
    return blame_length(request, fmt::format("{} to {} bytes", least, mtu.bytes));
  return opcode.family() != Family::kWrite || !knows_length_ || check_write_length(request);
}

bool MessageTracker::check_write_length(const CapturedPacket& request) {
  const std::uint32_t announced = message_.headers.reth.length;
  const std::uint64_t left = announced - message_.length;
  const bool is_last = request.opcode().ends_message();
  if (is_last ? request.payload_size == left : request.payload_size < left) return true;
  const std::uint64_t related_frame = request.opcode().starts_message() ? 0 : message_.first_frame;
  return blame_length(
      request,
      fmt::format("{}{}, since {} announces {}", is_last ? "" : "a last packet of ", counted(left, "byte"),
                  related_frame == 0 ? "its RETH" : fmt::format("frame {}", related_frame), announced),
      related_frame);
}

bool MessageTracker::blame_length(const CapturedPacket& request, const std::string& expected,
                                  std::uint64_t related_frame) {
  surroundings_.findings
      .add(Kind::kBadLength, {&flow_, request.frame, related_frame}, "the {} from {} has the wrong length.",
           request.opcode().name(), flow_.sender)
      .contrast(expected, counted(request.payload_size, "byte"));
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
  std::uint32_t size = request.payload_size;
  if (message_.family == Family::kReadRequest) size = request.headers.reth.length;
  if (message_.family == Family::kAtomic) size = wire::kAtomicSize;
  message_.length += size;
  flow_.tally.bytes += size;
  message_.end = end;
  message_.last_frame = request.frame;
  message_.last_opcode = request.opcode();
  message_.has_end = request.opcode().ends_message();
  message_.headers.immediate = request.headers.immediate;
  message_.headers.ieth = request.headers.ieth;
}

void MessageTracker::end() {
  if (in_progress() == nullptr) return;
  Tally& tally = flow_.tally;
  ++(message_.is_whole() ? tally.messages.at(static_cast<std::size_t>(message_.family))
                         : tally.partial_messages);
  surroundings_.tell(&Observer::on_message, flow_, message_);
  message_.family = Family::kUndefined;
}

void MessageTracker::note_region(const wire::TransportHeaders& headers) {
  const Family family = headers.bth.opcode.family();
  const wire::Reth target = family == Family::kAtomic
                                ? wire::Reth{headers.atomic.address, headers.atomic.rkey, wire::kAtomicSize}
                                : headers.reth;
  if (target.length == 0) return;
  Tally& tally = flow_.tally;
  if (tally.regions.size() == Tally::kMostRegions && !tally.regions.contains(target.rkey)) {
    tally.has_more_regions = true;
    return;
  }
  RegionUse& use =
      tally.regions.try_emplace(target.rkey, RegionUse{target.address, target.address}).first->second;
  const std::uint64_t room = std::numeric_limits<std::uint64_t>::max() - target.address;
  use.first_address = std::min(use.first_address, target.address);
  use.last_address =
      std::max(use.last_address, target.address + std::min<std::uint64_t>(target.length - 1, room));
  use.is_written |= family == Family::kWrite || family == Family::kAtomicWrite;
  use.is_read |= family == Family::kReadRequest;
  use.has_atomics |= family == Family::kAtomic;
}

}  // namespace rocemu::analysis
