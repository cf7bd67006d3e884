#include "emulator/conformance/requester_script.hpp"

#include <utility>

#include "wire/message_rules.hpp"

namespace rocemu::conformance {
namespace {

using enum wire::Operation;

wire::Operation operation_for(abi::SendOpcode opcode) {
  switch (opcode) {
    case abi::SendOpcode::kWrite: return kWriteOnly;
    case abi::SendOpcode::kWriteWithImmediate: return kWriteOnlyImmediate;
    case abi::SendOpcode::kSendWithImmediate: return kSendOnlyImmediate;
    case abi::SendOpcode::kSendWithInvalidate: return kSendOnlyInvalidate;
    case abi::SendOpcode::kRead: return kReadRequest;
    case abi::SendOpcode::kCompareSwap: return kCompareSwap;
    case abi::SendOpcode::kFetchAdd: return kFetchAdd;
    default: return kSendOnly;
  }
}

abi::CqeOpcode completion_opcode_for(const ScriptPacket& request) {
  switch (request.family()) {
    case wire::Family::kWrite: return abi::CqeOpcode::kWrite;
    case wire::Family::kReadRequest: return abi::CqeOpcode::kRead;
    case wire::Family::kAtomic:
      return request.bth.opcode.operation() == kFetchAdd ? abi::CqeOpcode::kFetchAdd
                                                         : abi::CqeOpcode::kCompareSwap;
    default: return abi::CqeOpcode::kSend;
  }
}

PeerQp create_hosted_qp(CaseRun& run, const PeerQpSettings& settings) {
  run.host();
  return run.create_qp(settings);
}

}  // namespace

RequesterScript::RequesterScript(CaseRun& run, const PeerQpSettings& settings)
    : RequesterScript{create_hosted_qp(run, settings), run} {}

RequesterScript::RequesterScript(const PeerQp& peer_qp, CaseRun& run)
    : qp{peer_qp}, run_{run}, next_psn_{qp.send_psn} {}

ScriptPacket RequesterScript::model_for(const PeerWork& work) const {
  const wire::Service service = qp.type == abi::QpType::kRc ? wire::Service::kRc : wire::Service::kUc;
  ScriptPacket model{{service, operation_for(work.opcode)}, qp.tester_qpn, next_psn_};
  model.reth = {.address = work.remote_address, .rkey = work.rkey, .length = work.range.length};
  model.immediate = {work.immediate};
  model.ieth = {work.immediate};
  model.atomic = {.address = work.remote_address,
                  .rkey = work.rkey,
                  .swap_or_add = work.opcode == abi::SendOpcode::kFetchAdd ? work.compare_or_add : work.swap,
                  .compare = work.compare_or_add};
  return model;
}

PostedRequest RequesterScript::post(abi::SendOpcode opcode, std::uint32_t length,
                                    abi::Flags<abi::SendFlag> flags) {
  // All the bytes of each field differ, so that a wrong byte order shows.
  const PeerWork work{.opcode = opcode,
                      .range = {next_offset_, length},
                      .flags = flags,
                      .remote_address = 0x0102'0304'0506'0708U + next_offset_,
                      .rkey = 0xA1B2'C3D4,
                      .immediate = 0x1928'3746,
                      .compare_or_add = 0x2132'4354'6576'8798,
                      .swap = 0x9A8B'7C6D'5E4F'3021};
  next_offset_ += (length + 15) / 8 * 8;
  run_.require_buffer({0, next_offset_});
  const ScriptPacket model = model_for(work);
  const bool has_responses = wire::is_rd_atomic(model.family());
  PostedRequest posted{.range = work.range, .requests = {model}, .data = run_.fresh_data(length)};
  if (has_responses) {
    posted.guard = run_.fresh_data(8);
    run_.host().store(work.range.offset + length, posted.guard);
  } else {
    run_.host().store(work.range.offset, posted.data);
    posted.requests = segment(model, posted.data, qp.mtu);
  }
  next_psn_ = posted.requests.back().next_psn(qp.mtu);
  message_ends_.push_back(next_psn_.previous());
  if (model.family() == wire::Family::kReadRequest)
    posted.responses = read_responses(model.bth.psn, posted.data);
  if (model.family() == wire::Family::kAtomic) {
    posted.responses = {acknowledgement(model.bth.psn)};
    posted.responses.front().set_operation(kAtomicAcknowledge);
    posted.responses.front().atomic_ack = {kOriginalWord};
  }
  // Until a requester has heard that we do not count credits, it may hold back whatever takes a receive.
  const bool takes_receive =
      model.family() == wire::Family::kSend || model.bth.opcode.has(wire::Extension::kImmediate);
  if (takes_receive && qp.type == abi::QpType::kRc && !std::exchange(has_given_credits_, true))
    ack(qp.send_psn.previous());
  posted.id = run_.post_send(work);
  return posted;
}

std::uint32_t RequesterScript::msn_at(wire::Psn psn) const {
  return static_cast<std::uint32_t>(
      std::ranges::count_if(message_ends_, [&](wire::Psn end) { return !psn.is_behind(end); }));
}

ScriptPacket RequesterScript::acknowledgement(wire::Psn psn, wire::Syndrome syndrome) const {
  ScriptPacket packet{{wire::Service::kRc, kAcknowledge}, qp.qpn, psn};
  packet.aeth = {syndrome, msn_at(syndrome.kind() == wire::SyndromeKind::kAck ? psn : psn.previous())};
  return packet;
}

Packets RequesterScript::read_responses(wire::Psn psn, Bytes data) const {
  ScriptPacket model{{wire::Service::kRc, kReadResponseOnly}, qp.qpn, psn};
  model.aeth.msn = msn_at(psn.previous()) + 1;
  return segment(model, data, qp.mtu);
}

std::optional<ScriptPacket> RequesterScript::next_request(Time deadline) {
  std::optional<ScriptPacket> packet = run_.frames.receive(FrameExchange::Lane::kRequests, deadline);
  if (packet) last_seen_ = packet;
  return packet;
}

void RequesterScript::explain_stall(const ScriptPacket& missing) {
  const std::string seen = run_.frames.silence();
  if (last_seen_ && qp.type == abi::QpType::kRc) {
    const bool is_rd_atomic = wire::is_rd_atomic(last_seen_->family());
    if (last_seen_->bth.ack_request && !is_rd_atomic) ack(last_seen_->bth.psn);
    const bool awaits_response = is_rd_atomic && last_seen_->next_psn(qp.mtu) == missing.bth.psn;
    if (awaits_response || next_request(run_.answer_deadline()))
      throw CaseSkip{"the peer waits for an answer where this case needs more packets in flight"};
  }
  throw CaseFailure{describe(missing), seen};
}

ScriptPacket RequesterScript::expect(const ScriptPacket& packet) {
  const std::optional<ScriptPacket> seen = next_request(run_.answer_deadline());
  if (!seen) explain_stall(packet);
  expect_same(packet, *seen);
  return *seen;
}

void RequesterScript::expect(std::span<const ScriptPacket> packets) {
  for (const ScriptPacket& packet : packets) expect(packet);
}

void RequesterScript::expect_again(std::span<const ScriptPacket> packets, wire::Psn first, Time delay) {
  const auto with_psn = [&](wire::Psn psn) {
    return std::ranges::find(packets, psn, [](const ScriptPacket& packet) { return packet.bth.psn; });
  };
  auto next = with_psn(first);
  const std::optional<ScriptPacket> seen = next_request(run_.answer_deadline() + delay);
  if (!seen) throw CaseFailure{describe(*next) + " again", run_.frames.silence()};
  if (with_psn(seen->bth.psn) < next) {
    run_.note("it goes back further than it must, and sends again what has been acknowledged");
    next = with_psn(seen->bth.psn);
  }
  expect_same(*next, *seen);
  expect({next + 1, packets.end()});
}

// `start` is from before the timer can have started, so a slow tester never makes the wait look short.
void RequesterScript::expect_after(const ScriptPacket& packet, Time start, Time delay) {
  const std::optional<ScriptPacket> seen = next_request(run_.answer_deadline() + (4 * delay));
  if (!seen) throw CaseFailure{describe(packet) + " again", run_.frames.silence()};
  expect_same(packet, *seen);
  if (seen->time - start < delay) {
    throw CaseFailure{fmt::format("a wait of at least {}", in_microseconds(delay)),
                      fmt::format("the packet again within {}", in_microseconds(seen->time - start))};
  }
}

void RequesterScript::expect_silence(Time duration) {
  if (const std::optional<ScriptPacket> packet = next_request(run_.now() + duration))
    throw CaseFailure{"no packet at this point", describe(*packet)};
}

void RequesterScript::inject(std::span<const ScriptPacket> packets) {
  for (const ScriptPacket& packet : packets) inject(packet);
}

void RequesterScript::answer(const PostedRequest& work) {
  last_seen_.reset();
  if (qp.type != abi::QpType::kRc) return;
  work.responses.empty() ? ack(work.last_psn()) : inject(work.responses);
}

void RequesterScript::expect_done(const PostedRequest& work) {
  const ScriptPacket& request = work.requests.front();
  expect_equal("a completion with the opcode", completion_opcode_for(request),
               run_.expect_completion(work.id).opcode);
  if (request.family() == wire::Family::kReadRequest) run_.expect_in_memory(work.range.offset, work.data);
  expect_guard_intact(work);
}

void RequesterScript::expect_guard_intact(const PostedRequest& work) {
  if (work.guard.empty()) return;
  const Payload found = run_.host().load({work.range.offset + work.range.length, 8});
  if (found != work.guard)
    throw CaseFailure{"no change behind the work request's buffer",
                      "that there " + first_difference(work.guard, found)};
}

void RequesterScript::serve_after_loss(const PostedRequest& work, wire::Psn missing, Time delay) {
  constexpr int kMostPackets = 200;
  bool has_sent_nak = false;
  for (int count = 0; missing != work.last_psn() + 1; ++count) {
    const ScriptPacket& wanted = work.requests.at(missing.since(work.first_psn()));
    const std::optional<ScriptPacket> seen = next_request(run_.answer_deadline() + delay);
    if (!seen || count == kMostPackets)
      throw CaseFailure{describe(wanted) + " again", seen ? describe(*seen) : run_.frames.silence()};
    if (seen->bth.psn == missing) {
      expect_same(wanted, *seen);
      missing = missing + 1;
      has_sent_nak = false;
    }
    if (!seen->bth.psn.is_behind(missing)) {
      if (!std::exchange(has_sent_nak, true))
        ack(missing, wire::Syndrome::nak(wire::NakCode::kSequenceError));
    } else if (seen->bth.ack_request || missing == work.last_psn() + 1) {
      ack(missing.previous());
    }
  }
}

Packets RequesterScript::serve(const PostedRequest& work) {
  Packets seen;
  for (const ScriptPacket& packet : work.requests) {
    seen.push_back(expect(packet));
    if (seen.back().bth.ack_request && !packet.bth.opcode.ends_message() && qp.type == abi::QpType::kRc)
      ack(packet.bth.psn);
  }
  answer(work);
  expect_done(work);
  return seen;
}

Time RequesterScript::serve_rest_of_read(const PostedRequest& read, wire::Psn missing, Time delay) {
  Time asked_at{};
  const wire::Reth& whole = read.requests.front().reth;
  while (missing != read.last_psn() + 1) {
    const std::string expected =
        fmt::format("the read again from the PSN {}, with its address moved on", missing);
    const ScriptPacket seen =
        run_.expect_packet(FrameExchange::Lane::kRequests, expected, run_.answer_deadline() + delay);
    asked_at = seen.time;
    const std::uint64_t offset = std::uint64_t{seen.bth.psn.since(read.first_psn())} * qp.mtu;
    const bool ends_with_packet = seen.reth.length % qp.mtu == 0 || offset + seen.reth.length == whole.length;
    if (seen.family() != wire::Family::kReadRequest || missing.is_behind(seen.bth.psn) ||
        !resumes_read(whole, offset, seen.reth) || !ends_with_packet ||
        !missing.is_behind(seen.next_psn(qp.mtu)))
      throw CaseFailure{expected, describe(seen)};
    if (seen.bth.psn != missing) run_.note("it asks again for a part of the read that it already has");
    inject(read_responses(seen.bth.psn, Bytes{read.data}.subspan(offset, seen.reth.length)));
    missing = seen.next_psn(qp.mtu);
  }
  return asked_at;
}

}  // namespace rocemu::conformance
