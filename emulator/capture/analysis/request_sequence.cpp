#include "emulator/capture/analysis/request_sequence.hpp"

#include <algorithm>
#include <utility>

#include "wire/message_rules.hpp"

namespace rocemu::analysis {
namespace {

/// A capture may start with the last request before a retry. The sequence then starts where the retry does.
wire::Psn origin_of(const Flow& flow) {
  if (flow.cm_start_psn) return *flow.cm_start_psn;
  const std::vector<wire::Psn>& psns = flow.first_psns;
  if (psns.empty()) return {};
  const bool goes_back = psns.size() > 2 && psns[1].is_behind(psns[0]) && !psns[0].is_behind(psns[2]);
  return psns[goes_back ? 1 : 0];
}

}  // namespace

RequestSequence::RequestSequence(Flow& flow, AnalysisContext& context, MsnChecker& msns)
    : flow_{flow},
      context_{context},
      msns_{msns},
      log_{context.logged_requests},
      held_{context.held_requests},
      messages_{flow, context},
      count_{.is_epoch_new = !flow.cm_start_psn},
      origin_{origin_of(flow)} {
  if (flow.cm_start_psn) messages_.expect_start();
}

std::uint32_t RequestSequence::span_of(const CapturedPacket& request) const {
  const std::uint32_t length = request.headers.reth.length;
  const bool is_sized_read = request.opcode().family() == wire::Family::kReadRequest &&
                             request.has_all_headers() && wire::is_legal_message_length(length);
  return is_sized_read ? wire::packets_for(length, mtu_.bytes) : 1;
}

PsnPosition RequestSequence::high() const {
  const HeldRequest* last = held_.last();
  return last == nullptr ? next_ : std::max(next_, last->position + last->span);
}

// A read takes one PSN for each MTU of its length, and the MTU may only show long after the read was sent.
void RequestSequence::update_mtu() {
  if (mtu_.is_certain) return;
  const std::uint32_t assumed = std::exchange(mtu_, flow_.mtu()).bytes;
  if (mtu_.bytes == assumed) return;
  const auto span_by_mtu = [&](const LoggedRequest& request) {
    const bool is_sized_read =
        request.family() == wire::Family::kReadRequest && !request.lacks_headers && !request.is_violation;
    return is_sized_read ? wire::packets_for(request.target.length, mtu_.bytes) : request.span;
  };
  for (HeldRequest& held : held_.requests()) held.span = span_of(*held.packet);

  LoggedRequest* newest = log_.newest();
  if (newest != nullptr && newest->end() == next_ && newest->responses == 0 && held_.empty() &&
      newest->span != span_by_mtu(*newest)) {
    newest->span = span_by_mtu(*newest);
    if (cursor_ == next_) cursor_ = newest->end();
    next_ = newest->end();
    context_.notify(&Observer::on_read_resized, flow_, *newest);
  }
  // Older reads cannot be resized, because later requests have their positions. They go unchecked.
  for (LoggedRequest& request : log_.entries()) request.lacks_headers |= request.span != span_by_mtu(request);
}

PsnPosition RequestSequence::note_arrival(const CapturedPacket& request) {
  update_mtu();
  const PsnPosition position = locate(request.psn());
  if (position == cursor_ && !held_.empty()) held_.note_continuation(position, last_frame_);
  last_frame_ = request.frame;
  return position;
}

// If the snap length has cut off the RETH, or the MTU is not known, only later PSNs show where a read ends.
bool RequestSequence::extend_unsized_read(PsnPosition end) {
  if (end <= next_) return false;
  LoggedRequest* read = log_.newest();
  if (read == nullptr || read->end() != next_ || read->family() != wire::Family::kReadRequest) return false;
  const PsnPosition max_span =
      read->lacks_headers ? wire::Psn::kHalfSpace : wire::packets_for(read->target.length, wire::kMinMtu);
  if ((mtu_.is_certain && !read->lacks_headers) || end - read->position > max_span || !held_.empty())
    return false;
  read->span = static_cast<std::uint32_t>(end - read->position);
  read->lacks_headers = true;
  if (cursor_ == next_) cursor_ = end;
  next_ = end;
  messages_.lose_track();
  return true;
}

void RequestSequence::accept(const CapturedPacket& request, bool is_retransmission) {
  if (!held_.empty()) report_filled_gap(request, is_retransmission);
  append(request, /*is_late=*/false).is_repeated = is_retransmission;
}

PsnPosition RequestSequence::accept_held() {
  const HeldRequest held = held_.take_first();
  if (held.is_damaged) {
    // The responder took the packet, so only the capture's copy of it was damaged.
    context_.misses_packets = true;
    skip_to(next_ + 1);
  } else {
    append(*held.packet, /*is_late=*/true);
  }
  return held.position;
}

LoggedRequest& RequestSequence::append(const CapturedPacket& request, bool is_late) {
  const std::uint32_t span = span_of(request);
  if (request.opcode().ends_message()) ++count_.messages;
  began_mid_message_ |= next_ == 0 && !request.opcode().starts_message();
  LoggedRequest& logged = log_.append({.position = next_,
                                       .span = span,
                                       .fingerprint = RequestFingerprint::of(request),
                                       .frame = request.frame,
                                       .time = request.time,
                                       .messages = count_.messages,
                                       .epoch = count_.epoch,
                                       .ack_request = request.headers.bth.ack_request,
                                       .starts_epoch = std::exchange(count_.is_epoch_new, false),
                                       .lacks_headers = !request.has_all_headers(),
                                       .target = request.headers.reth},
                                      flow_.partner != nullptr);
  flow_.oldest_logged = log_.oldest()->position;
  const bool is_legal = messages_.accept(request, next_, span, mtu_, is_late);
  next_ += span;
  logged.is_violation = !is_legal;
  // A read whose length is cut off may only ask for the rest of the read before it, which is no new message.
  if (!is_legal || (logged.lacks_headers && logged.family() == wire::Family::kReadRequest)) {
    ++count_.epoch;
    msns_.restart();
  }
  held_.erase_before(next_);
  return logged;
}

void RequestSequence::hold(const CapturedPacket& request, PsnPosition position, bool is_damaged) {
  // The first request of all follows no gap, only the start of the capture.
  const bool is_first = !has_started() && held_.empty();
  HeldRequest held{.packet = OwnedPacket{request},
                   .position = position,
                   .span = span_of(request),
                   .is_damaged = is_damaged,
                   .is_gap_reported = is_first};
  if (position != cursor_) held.isolated_in_place_of = is_first ? -1 : cursor_;
  held_.insert(std::move(held));
}

void RequestSequence::report_filled_gap(const CapturedPacket& request, bool is_retransmission) {
  HeldRequest& after = *held_.first();
  if (after.position == next_ || std::exchange(after.is_gap_reported, true)) return;
  ++flow_.stats.gaps;
  context_.findings.add(Kind::kGap, {&flow_, after.packet->frame, request.frame},
                        "{} missing before this packet from {}: {} at frame {}.",
                        psns_are(request.psn(), after.position - next_), flow_.sender,
                        is_retransmission ? "lost before the capture point, and sent again"
                                          : "overtaken on the way, and arriving",
                        request.frame);
}

void RequestSequence::skip_to(PsnPosition position) {
  next_ = position;
  messages_.lose_track();
  msns_.restart();
  ++count_.epoch;
  count_.is_epoch_new = true;
  held_.erase_before(next_);
}

void RequestSequence::skip_uncaptured(PsnPosition end, const CapturedPacket& response) {
  HeldRequest* after = held_.first();
  const PsnPosition gap_end = after != nullptr ? after->position : end;
  if (after == nullptr || !std::exchange(after->is_gap_reported, true)) {
    context_.findings.add(
        Kind::kCaptureGap, {&flow_, after != nullptr ? after->packet->frame : response.frame, response.frame},
        "{} not in the capture, though frame {} shows that {} had got that far. The capture has missed "
        "packets from {}.",
        psns_are(psn_at(next_), gap_end - next_), response.frame, flow_.receiver, flow_.sender);
  }
  context_.misses_packets = true;
  skip_to(std::min(gap_end, end));
}

void RequestSequence::give_up_on_gaps() {
  while (const HeldRequest* after = held_.first()) {
    const bool follows_gap = after->position > next_;
    if (follows_gap && !after->is_gap_reported) {
      ++flow_.stats.gaps;
      context_.findings.add(Kind::kGap, {&flow_, after->packet->frame},
                            "{} missing before this packet from {}, and not seen later.",
                            psns_are(psn_at(next_), after->position - next_), flow_.sender);
    }
    if (follows_gap || after->is_damaged) {
      skip_to(after->position + (after->is_damaged ? 1 : 0));
    } else {
      accept_held();
    }
  }
}

}  // namespace rocemu::analysis
