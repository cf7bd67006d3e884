#include "emulator/conformance/responder_script.hpp"

#include "wire/message_rules.hpp"

namespace rocemu::conformance {
namespace {

using enum wire::Operation;
using wire::Family;

/// The cases work within this much of the buffer.
constexpr std::uint64_t kWorkingArea = 24 << 10;

}  // namespace

ResponderScript::ResponderScript(const PeerQp& peer_qp, CaseRun& run)
    : qp{peer_qp},
      memory{static_cast<std::uint32_t>(std::min(run.buffer.size, kWorkingArea))},
      run_{run},
      next_psn_{qp.receive_psn},
      expected_psn_{qp.receive_psn} {
  if (run.peer.host() != nullptr) fill({0, memory.size()});
}

ScriptPacket ResponderScript::request(wire::Operation operation) {
  const bool is_reliable = qp.type == abi::QpType::kRc;
  ScriptPacket packet{{is_reliable ? wire::Service::kRc : wire::Service::kUc, operation}, qp.qpn, next_psn_};
  packet.bth.ack_request = is_reliable;
  next_psn_ = next_psn_ + 1;
  return packet;
}

wire::Reth ResponderScript::target(PeerRange range, abi::Access operation) const {
  if (!serves(operation)) throw CaseSkip{fmt::format("the peer does not offer {}", operation)};
  run_.require_buffer(range);
  return {.address = run_.buffer.address + range.offset, .rkey = run_.buffer.rkey, .length = range.length};
}

Packets ResponderScript::message(const ScriptPacket& model, std::uint32_t length) {
  Packets packets = segment(model, run_.fresh_data(length), qp.mtu);
  next_psn_ = model.bth.psn + packets.size();
  return packets;
}

Packets ResponderScript::write(PeerRange range, std::optional<std::uint32_t> immediate) {
  if (immediate) run_.host();
  ScriptPacket model = request(immediate ? kWriteOnlyImmediate : kWriteOnly);
  model.reth = target(range, abi::Access::kRemoteWrite);
  model.immediate = {immediate.value_or(0)};
  return message(model, range.length);
}

Packets ResponderScript::send(std::uint32_t length, std::optional<std::uint32_t> immediate) {
  run_.host();
  ScriptPacket model = request(immediate ? kSendOnlyImmediate : kSendOnly);
  model.immediate = {immediate.value_or(0)};
  return message(model, length);
}

ScriptPacket ResponderScript::read(PeerRange range) {
  ScriptPacket packet = request(kReadRequest);
  packet.reth = target(range, abi::Access::kRemoteRead);
  next_psn_ = packet.next_psn(qp.mtu);
  return packet;
}

ScriptPacket ResponderScript::fetch_add(std::uint32_t offset, std::uint64_t addend) {
  ScriptPacket packet = compare_swap(offset, 0, addend);
  packet.set_operation(kFetchAdd);
  return packet;
}

ScriptPacket ResponderScript::compare_swap(std::uint32_t offset, std::uint64_t compare, std::uint64_t swap) {
  const wire::Reth word = target({offset, wire::kAtomicSize}, abi::Access::kRemoteAtomic);
  ScriptPacket packet = request(kCompareSwap);
  packet.atomic = {.address = word.address, .rkey = word.rkey, .swap_or_add = swap, .compare = compare};
  return packet;
}

ScriptPacket ResponderScript::any_request() {
  if (serves(abi::Access::kRemoteWrite)) return write({0, 8}).front();
  return serves(abi::Access::kRemoteRead) ? read({0, 8}) : fetch_add(0, 0);
}

void ResponderScript::follow(const ScriptPacket& packet) {
  const wire::Opcode opcode = packet.bth.opcode;
  expected_psn_ = packet.next_psn(qp.mtu);
  messages_ += opcode.ends_message() ? 1U : 0U;
  if (opcode.has(wire::Extension::kReth)) cursor_ = packet.reth.address - run_.buffer.address;
  const bool is_send = packet.family() == Family::kSend;
  if (is_send ? opcode.starts_message() : opcode.has(wire::Extension::kImmediate)) {
    if (is_send) cursor_ = receives_.at(0).offset;
    receives_.pop_front();
  }
  memory.store(cursor_, packet.payload);
  cursor_ += packet.payload.size();
  // The byte order of the word is the peer's own affair.
  if (packet.family() == Family::kAtomic)
    memory.forget(
        {static_cast<std::uint32_t>(packet.atomic.address - run_.buffer.address), wire::kAtomicSize});
}

void ResponderScript::deliver(const ScriptPacket& packet) {
  follow(packet);
  inject(packet);
}

void ResponderScript::deliver(std::span<const ScriptPacket> packets) {
  for (const ScriptPacket& packet : packets) deliver(packet);
}

void ResponderScript::inject(std::span<const ScriptPacket> packets) {
  for (const ScriptPacket& packet : packets) inject(packet);
}

void ResponderScript::complete(const Packets& message) {
  deliver(message);
  switch (message.back().family()) {
    case Family::kReadRequest: expect_read_response(message.back()); break;
    case Family::kAtomic: expect_atomic_ack(message.back()); break;
    default: expect_ack();
  }
}

std::optional<ScriptPacket> ResponderScript::response_past_acks_before(wire::Psn psn, Time deadline) {
  while (std::optional<ScriptPacket> packet =
             run_.frames.receive(FrameExchange::Lane::kResponses, deadline)) {
    if (qp.type != abi::QpType::kRc) throw CaseFailure{"no response on a UC connection", describe(*packet)};
    if (packet->bth.opcode.service() != wire::Service::kRc)
      throw CaseFailure{"an RC opcode", describe(*packet)};
    if (!payload_bounds(packet->bth.opcode, qp.mtu).contains(packet->payload.size()))
      throw CaseFailure{fmt::format("a payload that fits its opcode and the MTU {}", qp.mtu),
                        describe(*packet)};
    if (packet->is_plain_ack()) latest_ack_ = packet;
    if (!packet->is_plain_ack() || !packet->bth.psn.is_behind(psn)) return packet;
  }
  return std::nullopt;
}

std::optional<ScriptPacket> ResponderScript::next_response(Time deadline) {
  return response_past_acks_before(expected_psn_, deadline);
}

ScriptPacket ResponderScript::expect_response(const std::string& expected) {
  std::optional<ScriptPacket> packet = next_response(run_.answer_deadline());
  if (!packet) throw CaseFailure{expected, run_.frames.silence()};
  return std::move(*packet);
}

wire::Aeth ResponderScript::expect_ack() {
  const wire::Psn last = expected_psn_.previous();
  if (latest_ack_ && latest_ack_->bth.psn == last) return latest_ack_->aeth;
  return expect_ack_for(ScriptPacket{{}, {}, last}).aeth;
}

ScriptPacket ResponderScript::expect_ack_for(const ScriptPacket& duplicate) {
  const wire::Psn last = expected_psn_.previous();
  latest_ack_.reset();
  const std::optional<ScriptPacket> packet =
      response_past_acks_before(duplicate.bth.psn, run_.answer_deadline());
  if (packet && packet->is_plain_ack() && packet->bth.psn.is_behind(expected_psn_)) return *packet;
  const std::optional<ScriptPacket>& seen = packet ? packet : latest_ack_;
  throw CaseFailure{duplicate.bth.psn == last
                        ? fmt::format("an ACK with the PSN {}", last)
                        : fmt::format("an ACK with a PSN from {} to {}", duplicate.bth.psn, last),
                    seen ? describe(*seen) : run_.frames.silence()};
}

wire::Aeth ResponderScript::expect_nak(wire::Syndrome syndrome, wire::Psn first, wire::Psn last) {
  const std::string expected = first == last
                                   ? fmt::format("{} with the PSN {}", syndrome, first)
                                   : fmt::format("{} with a PSN from {} to {}", syndrome, first, last);
  const std::optional<ScriptPacket> packet = response_past_acks_before(last, run_.answer_deadline());
  if (!packet) throw CaseFailure{expected, run_.frames.silence()};
  if (packet->family() != Family::kAcknowledge || packet->aeth.syndrome != syndrome ||
      packet->bth.psn.since(first) > last.since(first))
    throw CaseFailure{expected, describe(*packet)};
  return packet->aeth;
}

Packets ResponderScript::expect_read_response(const ScriptPacket& request, bool is_duplicate) {
  const ScriptPacket model{{wire::Service::kRc, kReadResponseOnly}, qp.tester_qpn, request.bth.psn};
  std::uint64_t offset = request.reth.address - run_.buffer.address;
  Packets responses = segment(model, Payload(request.reth.length), qp.mtu);
  for (ScriptPacket& expected : responses) {
    // An ACK that overtakes the response tells the requester that the response is lost.
    const std::optional<ScriptPacket> seen =
        response_past_acks_before(is_duplicate ? expected_psn_ : expected.bth.psn, run_.answer_deadline());
    if (!seen) throw CaseFailure{describe(expected), run_.frames.silence()};
    const wire::Operation going_on =
        expected.bth.opcode.ends_message() ? kReadResponseLast : kReadResponseMiddle;
    if (is_duplicate && expected.bth.opcode.starts_message() && seen->bth.opcode.operation() == going_on) {
      run_.note("it resumes a read with Middle or Last, where hardware starts again with First or Only");
      expected.set_operation(going_on);
    }
    if (seen->payload.size() == expected.payload.size())
      expected.payload = memory.corrected(offset, seen->payload);
    expect_same(expected, *seen);
    offset += expected.payload.size();
    expected = *seen;
  }
  return responses;
}

std::uint64_t ResponderScript::expect_atomic_ack(const ScriptPacket& request) {
  ScriptPacket expected{{wire::Service::kRc, kAtomicAcknowledge}, qp.tester_qpn, request.bth.psn};
  const ScriptPacket seen = expect_response(fmt::format("{} PSN {}", expected.bth.opcode, request.bth.psn));
  expected.atomic_ack = seen.atomic_ack;
  expect_same(expected, seen);
  return seen.atomic_ack.original;
}

void ResponderScript::expect_silence() {
  if (const std::optional<ScriptPacket> packet = next_response(run_.now() + run_.quiet_time()))
    throw CaseFailure{"no answer", describe(*packet)};
}

void ResponderScript::expect_working() {
  rewind();
  complete(any_request());
}

std::uint32_t ResponderScript::post_receive(PeerRange range) {
  receives_.push_back(range);
  return run_.post_receive(range);
}

void ResponderScript::fill(PeerRange range) {
  run_.require_buffer(range);
  if (PeerHost* host = run_.peer.host()) {
    const Payload data = run_.fresh_data(range.length);
    host->store(range.offset, data);
    memory.store(range.offset, data);
  } else if (!serves(abi::Access::kRemoteWrite)) {
    run_.is_memory_unchecked = true;
  } else if (serves(abi::Access::kRemoteRead)) {
    complete(write(range));
  }
}

void ResponderScript::expect_memory() {
  if (run_.peer.host() != nullptr || !serves(abi::Access::kRemoteRead)) return expect_memory_after_failure();
  rewind();
  complete(read({0, memory.known_extent()}));
}

void ResponderScript::expect_memory_after_failure() {
  PeerHost* const host = run_.peer.host();
  if (host == nullptr) {
    run_.is_memory_unchecked = true;
    return;
  }
  Payload found;
  // An ACK may leave before the data has reached memory.
  if (run_.await([&] {
        found = host->load({0, memory.size()});
        return found == memory.corrected(0, found);
      }))
    return;
  throw CaseFailure{"the buffer to hold what was executed, and to be unchanged elsewhere",
                    "that its " + first_difference(memory.corrected(0, found), found)};
}

void ResponderScript::require_visible_memory() {
  if (run_.peer.host() == nullptr && !serves(abi::Access::kRemoteRead))
    throw CaseSkip{"it must see the peer's memory, through an agent or with reads"};
}

}  // namespace rocemu::conformance
