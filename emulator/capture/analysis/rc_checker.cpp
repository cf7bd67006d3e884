// Puts an RC channel's requests in order.
#include "emulator/capture/analysis/rc_checker.hpp"

namespace rocemu::analysis {
namespace {

constexpr std::size_t kMostHeldInOneChannel = 8192;
constexpr std::size_t kMostHeldInAllChannels = 16'384;

/// A capture may start with the last request before a retry, and the channel then starts where the retry
/// does.
wire::Psn origin_of(const Flow& flow) {
  if (flow.agreed_psn) return *flow.agreed_psn;
  const std::vector<wire::Psn>& psns = flow.opening_psns;
  if (psns.empty()) return {};
  const bool goes_back = psns.size() > 2 && psns[1].is_behind(psns[0]) && !psns[0].is_behind(psns[2]);
  return psns[goes_back ? 1 : 0];
}

}  // namespace

RcChannel::RcChannel(Flow& flow, Surroundings& surroundings)
    : flow_{flow},
      surroundings_{surroundings},
      findings_{surroundings.findings},
      messages_{flow, surroundings},
      retries_{flow, findings_},
      msns_{std::bind_front(&RcChannel::blame_msn, this)},
      log_{surroundings.logged_requests},
      origin_{origin_of(flow)},
      starts_late_{flow.migrated_from != nullptr ||
                   (flow.partner != nullptr && flow.partner->migrated_from != nullptr)} {
  if (!flow.agreed_psn) return;
  messages_.expect_start();
  msns_.start_from_zero();
  is_stretch_new_ = false;
}

PsnPosition RcChannel::high() const {
  return held_.empty() ? next_ : std::max(next_, held_.rbegin()->first + held_.rbegin()->second.span);
}

std::uint32_t RcChannel::span_of(const CapturedPacket& request) const {
  const std::uint32_t length = request.headers.reth.length;
  const bool is_sized_read = request.opcode().family() == wire::Family::kReadRequest &&
                             request.has_all_headers() && length <= wire::kMaxMessageSize;
  return is_sized_read ? wire::packets_for(length, mtu_.bytes) : 1;
}

// Reads take their PSNs by the MTU, which may only show long after they were sent.
void RcChannel::learn_mtu() {
  const std::uint32_t assumed = std::exchange(mtu_, flow_.mtu()).bytes;
  if (mtu_.bytes == assumed) return;
  const auto span_by_mtu = [&](const LoggedRequest& request) {
    const bool is_sized_read =
        request.family() == wire::Family::kReadRequest && !request.lacks_headers && !request.is_violation;
    return is_sized_read ? wire::packets_for(request.target.length, mtu_.bytes) : request.span;
  };
  for (auto& [position, held] : held_) held.span = span_of(held.packet);

  LoggedRequest* newest = log_.newest();
  if (newest != nullptr && newest->end() == next_ && newest->responses == 0 && held_.empty() &&
      newest->span != span_by_mtu(*newest)) {
    newest->span = span_by_mtu(*newest);
    if (cursor_ == next_) cursor_ = newest->end();
    next_ = newest->end();
    surroundings_.tell(&Observer::on_read_resized, flow_, *newest);
  }
  // The others are hemmed in by later requests, and can no longer be checked.
  for (LoggedRequest& request : log_.entries()) request.lacks_headers |= request.span != span_by_mtu(request);
}

// The snap length has cut off the read's length, or the MTU is not known, so only what follows shows its end.
void RcChannel::extend_unsized_read(PsnPosition end) {
  LoggedRequest* read = log_.newest();
  if (end <= next_ || read == nullptr || read->end() != next_ || read->family() != wire::Family::kReadRequest)
    return;
  const PsnPosition most =
      read->lacks_headers ? wire::Psn::kHalfSpace : wire::packets_for(read->target.length, wire::kMinMtu);
  if ((mtu_.is_certain && !read->lacks_headers) || end - read->position > most || !held_.empty()) return;
  read->span = static_cast<std::uint32_t>(end - read->position);
  read->lacks_headers = true;
  if (cursor_ == next_) cursor_ = end;
  next_ = end;
  messages_.lose_track();
}

PacketAnnotation RcChannel::on_request(const CapturedPacket& request) {
  if (!mtu_.is_certain) learn_mtu();
  const PsnPosition position = locate(request.psn());
  if (position == cursor_ && !held_.empty()) {
    const auto after = held_.lower_bound(position);
    if (after != held_.begin() && std::prev(after)->second.packet.frame == last_frame_)
      std::prev(after)->second.alone_in_place_of.reset();
  }
  last_frame_ = request.frame;
  if (jump_) weigh_jump(*jump_, position);
  compare_with_held(request, position);
  if (position > next_ && log_.newest() != nullptr && log_.newest()->family() == wire::Family::kReadRequest) {
    const PsnPosition before = next_;
    extend_unsized_read(position);
    // The step may as well hide requests that were lost.
    if (next_ != before) skip_to(next_);
  }

  const bool is_retransmission =
      position < next_ ? take_repeat(request, position) : take_unaccepted(request, position);
  cursor_ = position + span_of(request);
  if (held_.size() > kMostHeldInOneChannel ||
      (!held_.empty() && surroundings_.held_requests > kMostHeldInAllChannels))
    give_up_on_gaps();
  if (!premature_.empty()) retry_premature();
  return {.position = position, .is_retransmission = is_retransmission};
}

void RcChannel::on_damaged_request(const CapturedPacket& request) {
  const PsnPosition position = locate(request.psn());
  if (position != cursor_ || position < next_ || held_.contains(position)) return;
  hold(request, position, /*is_damaged=*/true);
  cursor_ = position + held_.at(position).span;
}

void RcChannel::drop_held(std::map<PsnPosition, Held>::iterator held) {
  held_.erase(held);
  --surroundings_.held_requests;
}

bool RcChannel::take_repeat(const CapturedPacket& request, PsnPosition position) {
  LoggedRequest* first = log_.find(position);
  const bool is_faithful = first == nullptr || is_faithful_repeat(request, position, *first);
  if (!is_faithful) blame_repeat(request, position, describe(first->likeness), first->frame);
  // A timeout goes back to the first request that is open. A repetition that has no such reason may as well
  // be a new request with an old PSN.
  const bool is_needless = first == nullptr || position < passed_ || first->position > passed_ ||
                           request.time - first->time < RetryTracker::kShortestTimeout;
  if (!is_faithful || (is_needless && !retries_.is_prompted())) note_jump(request, position, !is_faithful);
  starts_late_ |= position < 0 && cursor_ != next_;
  if (blamed_in_place_of_.second != nullptr && blamed_in_place_of_.first == position)
    findings_.excuse(*blamed_in_place_of_.second);
  surroundings_.tell(&Observer::on_request, RequestEvent{.flow = flow_,
                                                         .packet = request,
                                                         .position = position,
                                                         .order = RequestEvent::Order::kRepeat,
                                                         .is_violation = !is_faithful});
  if (!is_faithful) return false;

  last_overtaken_.reset();
  if (first == nullptr) return retries_.note_old_request(request, position < cursor_, {});
  const PsnPosition answered = first->is_rd_atomic() ? first->position + first->responses : passed_;
  const RetryTracker::History history{.frame = first->frame,
                                      .time = std::exchange(first->time, request.time),
                                      .is_answered = position < answered,
                                      .is_answered_in_part = first->responses > 0};
  first->is_repeated = true;
  first->resumed_at = position;
  first->has_reported_gap = false;
  return retries_.note_old_request(request, position < cursor_, history);
}

bool RcChannel::take_unaccepted(const CapturedPacket& request, PsnPosition position) {
  // What has only been overtaken is not sent again, and is accepted once the requester has moved past it.
  while (next_ < position && !held_.empty() && held_.begin()->first == next_ &&
         !held_.begin()->second.is_damaged)
    accept_held();
  if (position < next_) return take_repeat(request, position);

  bool is_retransmission = false;
  if (position >= high() ||
      (jump_ && jump_->is_bypassed && position == cursor_ && position != jump_->position)) {
    const bool is_idle = has_answers_ && passed_ == next_ && position == next_;
    retries_.note_new_request(request, is_idle ? std::optional{last_answer_time_} : std::nullopt);
  } else if (const auto held = held_.find(position); held != held_.end()) {
    const CapturedPacket& first = held->second.packet;
    is_retransmission = retries_.note_old_request(request, position < cursor_, {first.frame, first.time});
  } else {
    is_retransmission = retries_.note_old_request(request, position < cursor_, {});
  }

  if (position == next_) {
    if (!held_.empty()) report_filled_gap(request, is_retransmission);
    accept(request, /*is_late=*/false);
    log_.newest()->is_repeated = is_retransmission;
    return is_retransmission;
  }
  note_jump(request, position, /*is_blamed=*/false);
  hold(request, position, /*is_damaged=*/false);
  surroundings_.tell(
      &Observer::on_request,
      RequestEvent{
          .flow = flow_, .packet = request, .position = position, .order = RequestEvent::Order::kAhead});
  return is_retransmission;
}

void RcChannel::hold(const CapturedPacket& request, PsnPosition position, bool is_damaged) {
  // Before the first request of all there is no gap, only the start of the capture.
  const bool is_first = log_.newest() == nullptr && held_.empty() && !flow_.agreed_psn;
  const auto [held, is_new] =
      held_.try_emplace(position, Held{Kept{request}, span_of(request), is_damaged, is_first});
  if (is_new) {
    ++surroundings_.held_requests;
    if (position != cursor_) held->second.alone_in_place_of = is_first ? -1 : cursor_;
  } else if (held->second.is_damaged) {
    held->second = {Kept{request}, span_of(request), is_damaged, held->second.is_gap_reported};
  }
}

void RcChannel::accept(const CapturedPacket& request, bool is_late) {
  const std::uint32_t span = span_of(request);
  if (request.opcode().ends_message()) ++message_count_;
  starts_late_ |= next_ == 0 && !request.opcode().starts_message();
  if (const RdmaMessage* message = messages_.in_progress())
    longest_message_ = std::max(longest_message_, static_cast<std::uint32_t>(next_ + 1 - message->first));
  LoggedRequest& logged = log_.append({.position = next_,
                                       .span = span,
                                       .likeness = RequestLikeness::of(request),
                                       .frame = request.frame,
                                       .time = request.time,
                                       .messages = message_count_,
                                       .stretch = stretch_,
                                       .ack_request = request.headers.bth.ack_request,
                                       .starts_stretch = std::exchange(is_stretch_new_, false),
                                       .lacks_headers = !request.has_all_headers(),
                                       .target = request.headers.reth},
                                      flow_.partner != nullptr);
  if (logged.is_rd_atomic()) last_rd_atomic_ = next_;
  flow_.horizon = log_.oldest()->position;
  const bool is_legal = messages_.accept(request, next_, span, mtu_, is_late);
  next_ += span;
  logged.is_violation = !is_legal;
  // A read with no length may as well be the rest of the one before.
  if (!is_legal || (logged.lacks_headers && logged.family() == wire::Family::kReadRequest)) {
    ++stretch_;
    msns_.start_again();
  }
  while (!held_.empty() && held_.begin()->first < next_) drop_held(held_.begin());
}

void RcChannel::accept_held() {
  const Held held = std::move(held_.extract(held_.begin()).mapped());
  --surroundings_.held_requests;
  if (jump_ && jump_->position == next_) jump_.reset();
  if (!held.is_damaged) return accept(held.packet, /*is_late=*/true);
  // The responder has taken it, so the harm was done on the way into the capture.
  surroundings_.misses_packets = true;
  skip_to(next_ + 1);
}

void RcChannel::report_filled_gap(const CapturedPacket& request, bool is_retransmission) {
  auto& [position, after] = *held_.begin();
  if (position == next_ || std::exchange(after.is_gap_reported, true)) return;
  ++flow_.tally.gaps;
  findings_.add(Kind::kGap, {&flow_, after.packet.frame, request.frame},
                "{} missing before this packet from {}: {} at frame {}.",
                psns_are(request.psn(), position - next_), flow_.sender,
                is_retransmission ? "lost before the capture point, and sent again"
                                  : "overtaken on the way, and arriving",
                request.frame);
}

void RcChannel::skip_to(PsnPosition position) {
  next_ = position;
  messages_.lose_track();
  msns_.start_again();
  ++stretch_;
  is_stretch_new_ = true;
  while (!held_.empty() && held_.begin()->first < next_) drop_held(held_.begin());
}

void RcChannel::give_up_on_gaps() {
  jump_.reset();
  while (!held_.empty()) {
    const auto& [position, after] = *held_.begin();
    if (position > next_ && !after.is_gap_reported) {
      ++flow_.tally.gaps;
      findings_.add(Kind::kGap, {&flow_, after.packet.frame},
                    "{} missing before this packet from {}, and not seen later.",
                    psns_are(psn_at(next_), position - next_), flow_.sender);
    }
    if (position > next_ || after.is_damaged) {
      skip_to(position + (after.is_damaged ? 1 : 0));
    } else {
      accept_held();
    }
  }
}

void RcChannel::finish(Time end) {
  settle_premature();
  blame_leftover(end);
  msns_.start_again();
  give_up_on_gaps();
  report_unanswered(end);
  messages_.lose_track();
  retries_.finish();
  if (overtaken_.count > 0) {
    findings_.add(
        Kind::kCaptureOrder, {flow_.partner, overtaken_.first_frame},
        "the capture has this response before its request, and {} so in all. Its two directions were "
        "recorded out of step.",
        counted(overtaken_.count, "response"));
  }
}

void RcChannel::report_unanswered(Time end) {
  const LoggedRequest* first = log_.first_open();
  const LoggedRequest* last = log_.newest();
  if (flow_.partner == nullptr || flow_.partner->tally.fatal_naks > 0 || first == nullptr ||
      may_be_answered_unseen(*last))
    return;
  const bool wants_answer = last->is_rd_atomic() || last->likeness.opcode.ends_message();
  if (!first->is_repeated && (!wants_answer || end - last->time < retries_.patience())) return;
  findings_.add(Kind::kUnanswered, {&flow_, first->frame},
                "{} never acknowledged by {}, in the {} that the capture goes on.",
                psns_are(psn_at(first->position), next_ - first->position), flow_.receiver,
                describe_duration(end - first->time));
}

}  // namespace rocemu::analysis
