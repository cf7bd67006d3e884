#include "emulator/capture/analysis/analyser.hpp"

#include "emulator/capture/analysis/packet_findings.hpp"
#include "emulator/capture/analysis/rc_checker.hpp"
#include "emulator/capture/analysis/unreliable_checker.hpp"

namespace rocemu::analysis {
namespace {

using capture::Dissection;

/// Whether the opcode belongs to RD or to a vendor. The analysis only counts those.
bool is_foreign(wire::Opcode opcode) {
  using enum wire::Service;
  const wire::Service service = opcode.service();
  return service == kRd || service == kReserved || service == kVendor ||
         (service == kCnp && opcode.family() == wire::Family::kUndefined);
}

}  // namespace

void Analyser::add_observer(Observer& observer) {
  context_.observers.push_back(&observer);
  keeps_payload_ |= observer.needs_payload();
}

bool Analyser::is_trusted(const CapturedPacket& packet) const {
  return packet.icrc != CapturedPacket::Icrc::kBad || options_.trusts_bad_icrcs;
}

void Analyser::add(const capture::Dissected& frame) {
  const CapturedPacket& given = frame.packet;
  totals_.frames = given.frame;
  if (given.frame == 1) totals_.first_time = given.time;
  totals_.last_time = std::max(totals_.last_time, given.time);
  if (frame.outcome == Dissection::kUnknownLink) {
    totals_.unknown_links.add(given.frame);
    unknown_link_ = frame.link;
  }
  if (frame.outcome == Dissection::kUnknownLink || frame.outcome == Dissection::kUnrelated) return;
  if (options_.address && given.route.source != options_.address &&
      given.route.destination != options_.address)
    return;

  if (queued_ - classified_ == MergedCopyFilter::kLookahead) classify(queue_[classified_++ % kMaxQueued]);
  if (queued_ - analysed_ == kMaxQueued) analyse(queue_[analysed_++ % kMaxQueued]);
  if (queue_.size() == queued_ % kMaxQueued) queue_.emplace_back();
  QueuedPacket& queued = queue_[queued_++ % kMaxQueued];
  CapturedPacket& packet = queued.packet = given;
  queued.dissection = frame.outcome;
  if (queued.dissection == Dissection::kPacket) merged_copies_.add(packet);
  const bool is_wanted = keeps_payload_ || packet.headers.bth.dest_qp == wire::kManagementQp;
  const Bytes kept = is_wanted && packet.payload.size() <= wire::kMaxMtu ? packet.payload : Bytes{};
  queued.payload.assign(kept.begin(), kept.end());
  packet.payload = queued.payload;
}

void Analyser::classify(QueuedPacket& queued) {
  const CapturedPacket& packet = queued.packet;
  const bool is_packet = queued.dissection == Dissection::kPacket;
  queued.is_merged_copy = is_packet && merged_copies_.is_next_a_copy();
  const bool is_sound = is_packet && is_trusted(packet) && !is_foreign(packet.opcode());
  queued.flow = is_sound && !queued.is_merged_copy ? &classifier_.note(packet) : nullptr;
}

bool Analyser::is_in_scope(const Flow& flow) const {
  return !options_.qp || flow.key.destination_qp == options_.qp || flow.source_qp() == options_.qp;
}

bool Analyser::is_in_scope(const Flow* flow, const CapturedPacket& packet) const {
  if (!options_.qp || (flow != nullptr ? is_in_scope(*flow) : packet.headers.bth.dest_qp == options_.qp))
    return true;
  const std::optional<wire::Mad> mad = cm_message_in(packet);
  return mad && classifier_.cm().is_in_scope(classifier_.cm().find(packet, *mad));
}

void Analyser::analyse(const QueuedPacket& queued) {
  const CapturedPacket& packet = queued.packet;
  Flow* flow = queued.flow;
  if (flow == nullptr && queued.dissection == Dissection::kPacket) flow = classifier_.find(packet);
  while (flow != nullptr && flow->successor != nullptr && packet.frame >= flow->successor_frame)
    flow = flow->successor;
  // The choice of a partner is put off until it is needed, so that more evidence can come in.
  const bool needs_partner =
      options_.qp || packet.opcode().is_response() || packet.opcode().family() == wire::Family::kReadRequest;
  if (queued.flow != nullptr && flow->partner == nullptr && needs_partner) classifier_.settle_partner(*flow);
  if (!is_in_scope(flow, packet)) return;

  ++totals_.rdma_packets;
  if (queued.dissection != Dissection::kPacket) return report_unusable(queued);
  ++totals_.opcodes.at(packet.opcode().raw());
  if (packet.icrc == CapturedPacket::Icrc::kNotCaptured) totals_.cut_packets.add(packet.frame);
  if (queued.is_merged_copy || duplicates_.is_duplicate(flow, packet)) {
    totals_.duplicates.add(packet.frame);
    return context_.notify(&Observer::on_packet, flow, packet, PacketAnnotation{.is_duplicate = true});
  }

  if (packet.icrc == CapturedPacket::Icrc::kBad) {
    ++totals_.bad_icrcs;
    findings_
        .add(Kind::kBadIcrc, {flow, packet.frame},
             "the {} from {} has a bad ICRC, for which a receiver drops it.", packet.opcode(),
             capture::name_of(packet.route.source))
        .expected_and_seen(capture::describe_icrc(packet.computed_icrc),
                           capture::describe_icrc(packet.stored_icrc));
  } else if (is_foreign(packet.opcode())) {
    totals_.foreign_opcodes.add(packet.frame);
  }
  PacketAnnotation annotation;
  if (flow != nullptr) {
    count(*flow, packet);
    annotation = follow(*flow, packet);
  }
  context_.notify(&Observer::on_packet, flow, packet, annotation);
}

void Analyser::report_unusable(const QueuedPacket& queued) {
  const CapturedPacket& packet = queued.packet;
  if (queued.dissection == Dissection::kCutBeforeBth) return totals_.cut_packets.add(packet.frame);
  // A packet that is malformed under a good ICRC left its sender so.
  const bool is_as_sent = packet.icrc == CapturedPacket::Icrc::kGood;
  const bool is_length = queued.dissection == Dissection::kBadLength;
  const Kind violation = is_length ? Kind::kBadLength : Kind::kBadHeader;
  findings_
      .add(is_as_sent ? violation : Kind::kMalformed, {.frame = packet.frame},
           "the packet from {} is malformed, for which a receiver drops it.",
           capture::name_of(packet.route.source))
      .expected_and_seen(
          is_length ? "lengths that agree, in whole words, with room for all headers" : "transport version 0",
          is_length ? "lengths that do not" : "another version");
  // The receiver may have taken the packet all the same, and the checkers will never see it.
  context_.misses_packets = true;
}

void Analyser::count(Flow& flow, const CapturedPacket& packet) {
  FlowStats& stats = flow.stats;
  if (stats.packets.count == 0) {
    stats.first_time = packet.time;
    const bool is_new =
        flow.partner != nullptr ? flow.partner->stats.packets.count == 0 : !flow.has_ambiguous_partner;
    if (is_new && !flow.is_management() && flow.key.service != wire::Service::kCnp) ++connections_;
    if (connections_ > options_.max_connections || flow.index / 4 > options_.max_connections + kLookahead)
      refuse_more_connections(options_, packet.frame);
  }
  stats.packets.add(packet.frame);
  stats.first_time = std::min(stats.first_time, packet.time);
  stats.last_time = std::max(stats.last_time, packet.time);
  ++stats.opcodes.at(static_cast<std::size_t>(packet.opcode().operation()));
  if (packet.icrc == CapturedPacket::Icrc::kBad) ++stats.bad_icrcs;
  if (packet.is_ecn_marked()) stats.ecn_marks.add(packet.frame);
  if (flow.is_reliable()) ++totals_.reliable_packets;
}

PacketAnnotation Analyser::follow(Flow& flow, const CapturedPacket& packet) {
  if (flow.is_management() || flow.key.service == wire::Service::kCnp) return {};
  const bool is_response = packet.opcode().is_response();
  if (!is_trusted(packet)) {
    if (!is_response) checker_of(flow).on_damaged_request(packet);
    return {};
  }
  if (is_response) return follow_response(flow, packet);
  const PacketAnnotation annotation = checker_of(flow).on_request(packet);
  if (annotation.is_retransmission && flow.partner != nullptr)
    duplicates_.expect_retransmission(*flow.partner, packet.frame);
  return annotation;
}

PacketAnnotation Analyser::follow_response(Flow& flow, const CapturedPacket& response) {
  const bool lacks_aeth = response.opcode().has(wire::Extension::kAeth) && !response.shows_aeth();
  if (lacks_aeth && response.opcode().family() == wire::Family::kAcknowledge) return {};
  if (!lacks_aeth && !check_response_form(flow, response, findings_)) return {};

  Flow* requests = flow.partner;
  FlowChecker* checker =
      requests != nullptr && !requests->first_psns.empty() ? &checker_of(*requests) : nullptr;
  if (checker == nullptr) flow.last_unmatched_response = response.frame;
  const PacketAnnotation annotation =
      checker != nullptr ? checker->on_response(response) : PacketAnnotation{};
  if (!lacks_aeth && response.headers.aeth.syndrome.kind() != wire::SyndromeKind::kAck) {
    report_nak(flow, response, checker != nullptr ? checker->request_at(response.psn()) : nullptr, findings_);
    if (requests != nullptr) duplicates_.expect_retransmission(*requests, response.frame);
  }
  return annotation;
}

FlowChecker& Analyser::checker_of(Flow& flow) {
  if (checkers_.size() <= flow.index) checkers_.resize(flow.index + 1);
  std::unique_ptr<FlowChecker>& checker = checkers_[flow.index];
  if (checker) return *checker;
  if (flow.is_reliable()) return *(checker = std::make_unique<RcChecker>(flow, context_));
  return *(checker = std::make_unique<UnreliableChecker>(flow, context_));
}

void Analyser::finish(const std::string& truncation_reason) {
  if (totals_.frames > 0 && totals_.unknown_links.count == totals_.frames) {
    throw capture::UnreadableCapture{
        fmt::format("its link type is {}, and only Ethernet, Linux cooked, raw IP, ERF and "
                    "InfiniBand can be read",
                    unknown_link_)};
  }
  merged_copies_.finish();
  while (classified_ < queued_) classify(queue_[classified_++ % kMaxQueued]);
  while (analysed_ < queued_) analyse(queue_[analysed_++ % kMaxQueued]);
  for (const std::unique_ptr<FlowChecker>& checker : checkers_) {
    if (checker) checker->finish(totals_.last_time);
  }
  classifier_.finish();
  for (const Flow& flow : flows()) report_flow(flow);
  report_capture(truncation_reason);
  if (context_.misses_packets) findings_.downgrade_inconclusive();
  findings_.sort();
}

void Analyser::report_flow(const Flow& flow) {
  report_congestion(flow, findings_);
  report_migration(flow, findings_);
  const FindingLocation location{&flow, flow.stats.packets.first_frame};
  if (!flow.is_reliable() || location.frame == 0) return;
  if (flow.partner == nullptr || flow.partner->stats.packets.count == 0) {
    findings_.add(
        Kind::kOneDirection, location,
        "the packets from {} to QP {} at {} have no counterpart. The capture has one direction only{}.",
        flow.sender, flow.key.destination_qp, flow.receiver,
        flow.first_psns.empty() ? "" : ", or the peer never answered");
  } else if (flow.evidence == PairingEvidence::kGuess && flow.index < flow.partner->index) {
    findings_.add(
        Kind::kGuessedPair, location,
        "QP {} at {} is taken for the peer of QP {} at {}, but other QPs use the same PSNs and fit as well. "
        "So the responses are not checked against the requests.",
        flow.key.destination_qp, flow.receiver, flow.partner->key.destination_qp, flow.sender);
  }
}

void Analyser::report_capture(const std::string& truncation_reason) {
  if (!truncation_reason.empty()) {
    findings_.add(Kind::kFileCut, {.frame = totals_.frames + 1}, "the file cannot be read from here on: {}.",
                  truncation_reason);
  }
  const auto note = [&](Kind kind, const Occurrences& occurrences, std::string_view what,
                        std::string_view consequence) {
    if (occurrences.count == 0) return;
    findings_.add(kind, {.frame = occurrences.first_frame}, "{}, as with {} in all. {}", what,
                  counted(occurrences.count, "frame"), consequence);
  };
  note(Kind::kSnapLength, totals_.cut_packets, "the snap length has cut this packet short",
       "Their ICRCs and data are not checked.");
  note(
      Kind::kDoubled, totals_.duplicates, "the capture has doubled a packet here",
      "A mirror port, a capture on several interfaces or a merged file does that. The doubles are left out.");
  note(Kind::kForeignOpcode, totals_.foreign_opcodes, "the opcode is a vendor's own or of RD",
       "They are only counted.");
  note(Kind::kUnknownLink, totals_.unknown_links,
       fmt::format("the link type is unknown, such as {}", unknown_link_), "They are passed over.");
}

}  // namespace rocemu::analysis
