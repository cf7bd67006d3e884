#include "emulator/capture/replay/replayer.hpp"

#include "emulator/core/transport/routing.hpp"

namespace rocemu::replay {

using analysis::Kind;
using analysis::ResponseEvent;

Replayer::Replayer(ReplaySettings settings, analysis::Findings& findings)
    : settings_{std::move(settings)}, findings_{findings}, memory_{settings_.memory_bytes} {
  if (settings_.on_frame) on_answer_ = std::bind_front(&Replayer::write_frame, this);
}

Coverage Replayer::coverage() const {
  Coverage coverage = coverage_;
  coverage.forgotten_pages = memory_.forgotten_pages();
  return coverage;
}

void Replayer::on_request(const analysis::RequestEvent& request) {
  const Flow& flow = request.flow;
  if (!flow.is_connected()) return;
  if (shadows_.size() <= flow.index) shadows_.resize(flow.index + 1);
  if (!shadows_[flow.index]) shadows_[flow.index] = std::make_unique<Shadow>(flow, *this);

  ShadowResponder& responder = shadows_[flow.index]->responder;
  const bool is_fed = responder.feed(request);
  if (flow.is_reliable() && !request.is_late && (is_fed || request.is_violation)) ++coverage_.requests;
  if (is_fed && request.is_violation) add_engine_verdict(request.packet, "responder", responder.refusal());
}

void Replayer::on_read_resized(const Flow& flow, const analysis::LoggedRequest& read) {
  if (Shadow* shadow = find(flow)) shadow->responder.resize(read);
}

void Replayer::on_discontinuity(const Flow& flow) {
  if (Shadow* shadow = find(flow)) shadow->responder.lose_step();
  if (flow.is_connected()) memory_.forget_all(flow);
}

void Replayer::on_response(const ResponseEvent& response) {
  Shadow* shadow = find(response.flow);
  if (shadow == nullptr) return;
  const CapturedPacket& packet = response.packet;
  const CapturedWqe* wqe =
      response.request != nullptr && !response.request->lacks_headers && !response.request->is_violation
          ? shadow->responder.wqe_at(response.position)
          : nullptr;
  const bool is_our_nak = packet.syndrome().is_sequence_nak() && shadow->responder.expects(response.position);
  if (wqe != nullptr || is_our_nak || response.is_violation) ++coverage_.responses;
  if (response.is_violation) shadow->msn_offset.reset();
  if (wqe == nullptr) return;

  if (!shadow->requester) shadow->requester = std::make_unique<ShadowRequester>(device_);
  const std::string objection = shadow->requester->feed(shadow->responder.wqes(), *wqe, response);
  if (response.is_violation) return add_engine_verdict(packet, "requester", objection);
  if (!objection.empty()) {
    findings_
        .add(Kind::kEngineDisagrees, {response.flow.partner, packet.frame, response.request->frame},
             "our requester fails on this response from {}: {}.", response.flow.receiver, objection)
        .expected_and_seen("a response that fits the request", packet.opcode().name());
  }
  if (packet.headers.aeth.syndrome.kind() != wire::SyndromeKind::kAck) return;

  compare_answers(*shadow, *wqe, response);
  if (packet.opcode().family() == wire::Family::kReadResponse) compare_read(response);
  if (packet.opcode().family() == wire::Family::kAtomicAcknowledge) compare_atomic(*wqe, response);
  memory_.note_executed(response.flow, response.position + 1, packet.frame);
}

void Replayer::add_engine_verdict(const CapturedPacket& packet, std::string_view half,
                                  const std::string& objection) {
  analysis::Finding& finding = findings_.last_violation();
  if (!objection.empty() && (finding.frame == packet.frame || finding.related_frame == packet.frame))
    finding.engine = fmt::format("Our {} fails on it: {}.", half, objection);
}

void Replayer::compare_answers(Shadow& shadow, const CapturedWqe& wqe, const ResponseEvent& response) {
  const CapturedPacket& packet = response.packet;
  const auto disagree = [&](const std::string& ours, const std::string& theirs) {
    findings_
        .add(Kind::kEngineDisagrees, {response.flow.partner, packet.frame, response.request->frame},
             "{} answers the {} of frame {} otherwise than our responder.", response.flow.receiver,
             response.request->fingerprint.opcode.name(), response.request->frame)
        .expected_and_seen(ours, theirs);
  };
  const bool is_at_end =
      wqe.is_complete && (response.position + 1 == wqe.end || abi::is_rd_atomic(wqe.opcode));
  if (is_at_end && wqe.aeth.syndrome.kind() == wire::SyndromeKind::kNak)
    return disagree(describe(wqe.aeth.syndrome), std::string{packet.opcode().name()});
  if (!response.has_exact_msn) return;

  const std::uint32_t ours = is_at_end ? wqe.aeth.msn : wqe.msn_before;
  const std::uint32_t offset = (packet.headers.aeth.msn - ours) & wire::kMask24;
  if (shadow.msn_offset && shadow.run == wqe.run && shadow.msn_offset != offset) {
    disagree(fmt::format("MSN {}", (ours + *shadow.msn_offset) & wire::kMask24),
             fmt::format("MSN {}", packet.headers.aeth.msn));
  }
  shadow.msn_offset = offset;
  shadow.run = wqe.run;
}

// A repeated read may see later writes, so only the first answer is compared.
void Replayer::compare_read(const ResponseEvent& response) {
  const analysis::LoggedRequest& request = *response.request;
  const auto index = static_cast<std::uint64_t>(response.position - request.position);
  if (request.is_repeated || index != request.responses || request.family() != wire::Family::kReadRequest)
    return;
  const std::optional<Contradiction> contradiction =
      memory_.compare({&response.flow, request.position, request.frame, request.target.rkey},
                      request.target.address + (index * response.flow.mtu().bytes), response.packet.payload,
                      coverage_.compared_bytes);
  if (!contradiction || std::exchange(last_contradicted_read_, request.frame) == request.frame) return;
  add_contradiction(response, contradiction->address, contradiction->write_frame)
      .expected_and_seen(fmt::format("{:#04x}", std::to_integer<unsigned>(contradiction->written)),
                         fmt::format("{:#04x}", std::to_integer<unsigned>(contradiction->read)));
}

void Replayer::compare_atomic(const CapturedWqe& wqe, const ResponseEvent& response) {
  const MemoryAccess access{&response.flow, wqe.first, response.request->frame, wqe.atomic.rkey,
                            /*is_known=*/true};
  const std::uint64_t address = wqe.atomic.address;
  if (response.request->responses > 0 || !response.packet.has_all_headers() ||
      !memory_.is_undisturbed(access, address))
    return;

  // Some responders keep the word in network order.
  const std::uint64_t original = response.packet.headers.atomic_ack.original;
  if (wqe.original) coverage_.compared_bytes += wire::kAtomicSize;
  if (wqe.original && original != wqe.original && __builtin_bswap64(original) != wqe.original)
    add_contradiction(response, address, 0)
        .expected_and_seen(fmt::format("{:#x}", *wqe.original), fmt::format("{:#x}", original));

  if (!memory_.is_last_writer(access, address)) return;
  const std::uint64_t result =
      wire::atomic_result(response.request->fingerprint.opcode.operation(), wqe.atomic, original);
  memory_.act_for(access);
  memory_.write(address, std::array{Bytes{std::as_bytes(std::span{&result, 1})}});
}

analysis::Finding& Replayer::add_contradiction(const ResponseEvent& response, std::uint64_t address,
                                               std::uint64_t write_frame) {
  return findings_.add(settings_.has_passive_memory ? Kind::kWrongData : Kind::kChangedData,
                       {response.flow.partner, response.packet.frame, write_frame},
                       "the {} of frame {} finds other data at {:#x} than earlier requests left there{}.{}",
                       response.request->fingerprint.opcode.name(), response.request->frame, address,
                       write_frame != 0 ? fmt::format(", up to frame {}", write_frame) : "",
                       settings_.has_passive_memory
                           ? ""
                           : fmt::format(" A program on {} may have written it.", response.flow.receiver));
}

void Replayer::write_frame(const wire::Packet& answer, const analysis::RequestEvent& request) const {
  wire::Route route = request.packet.unmarked_route();
  std::swap(route.source, route.destination);
  std::swap(route.source_mac, route.destination_mac);
  route.hop_limit = transport::kDefaultHopLimit;
  wire::TransportHeaders headers = answer.headers;
  headers.bth.opcode = {request.flow.key.service, answer.opcode().operation()};
  headers.bth.pkey = request.packet.headers.bth.pkey;
  headers.bth.dest_qp = request.flow.source_qp().value_or(wire::Qpn{});

  std::array<std::byte, wire::kMaxFrameSize> buffer;
  settings_.on_frame(wire::build_frame(buffer, route, headers, answer.payload), request.packet.time);
}

}  // namespace rocemu::replay
