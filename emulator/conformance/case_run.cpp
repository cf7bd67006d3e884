#include "emulator/conformance/case_run.hpp"

namespace rocemu::conformance {
namespace {

std::string name_of(abi::WcStatus status) {
  return fmt::format("{} ({})", status, static_cast<unsigned>(status));
}

std::string name_of(const PeerCompletion& completion) {
  return fmt::format("a completion of work request {} with the status {}", completion.id,
                     name_of(completion.status));
}

}  // namespace

CaseRun::CaseRun(TesterPort& tester_port, TestedPeer& tested_peer, Time longest_answer, std::uint16_t serial)
    : port{tester_port},
      peer{tested_peer},
      patience{longest_answer},
      buffer{peer.reset()},
      frames{port, TesterNames{serial}} {}

PeerHost& CaseRun::host() {
  if (peer.host() == nullptr) throw CaseSkip{"it needs an agent on the peer's host"};
  return *peer.host();
}

PeerQp CaseRun::create_qp(const PeerQpSettings& settings) {
  constexpr std::uint8_t kUsualReads = 4;
  const PeerTraits& traits = peer.traits();
  const PeerQp proposal{.type = settings.type,
                        .tester_qpn = frames.names.qpn,
                        .receive_psn = settings.psn.value_or(wire::Psn{0x12'3456}),
                        .send_psn = settings.psn.value_or(wire::Psn{0x65'4321}),
                        .mtu = settings.mtu.value_or(traits.mtus.front()),
                        .reads = settings.reads.value_or(std::min(traits.reads, kUsualReads))};
  if (proposal.mtu > port.mtu())
    throw CaseSkip{fmt::format("the link does not carry the MTU {}", proposal.mtu)};
  if (std::ranges::count(traits.mtus, proposal.mtu) == 0)
    throw CaseSkip{fmt::format("the peer does not have the MTU {}", proposal.mtu)};
  if (proposal.reads > traits.reads)
    throw CaseSkip{fmt::format("the peer cannot have {} reads and atomics outstanding", proposal.reads)};
  const PeerQp qp = peer.create_qp(settings, proposal);
  if (peer.host() != nullptr) return qp;
  // A fixed QP has the same numbers in every case, and its reset may have taken the link down.
  frames.start_afresh();
  frames.names.qpn = qp.tester_qpn;
  await_peer();
  return qp;
}

void CaseRun::await_peer() {
  if (!await([&] { return port.reaches_peer(); }))
    throw CaseFailure{"an answer to ARP or neighbour discovery", "nothing"};
}

bool CaseRun::await(const std::function<bool()>& condition) {
  const Time deadline = answer_deadline();
  for (Time pause = std::max(patience / 4096, Time{1});; pause = std::min(2 * pause, patience / 8)) {
    const bool is_last_chance = now() >= deadline;
    if (condition()) return true;
    if (is_last_chance) return false;
    frames.wait_until(now() + pause);
  }
}

ScriptPacket CaseRun::expect_packet(FrameExchange::Lane lane, const std::string& expected, Time deadline) {
  std::optional<ScriptPacket> packet = frames.receive(lane, deadline);
  if (!packet) throw CaseFailure{expected, frames.silence()};
  return std::move(*packet);
}

Payload CaseRun::fresh_data(std::size_t length) {
  constexpr std::size_t kLongest = 64 << 10;
  // No byte is zero, so that padding which lands in memory always shows.
  static const Payload pattern = [] {
    Payload bytes(2 * kLongest);
    std::uint32_t state = 1;
    for (std::byte& byte : bytes) {
      state = (state * 1'664'525) + 1'013'904'223;
      byte = static_cast<std::byte>(1 + ((state >> 16U) % 255));
    }
    return bytes;
  }();
  pattern_offset_ = (pattern_offset_ + 7919) % kLongest;
  const Bytes data = Bytes{pattern}.subspan(pattern_offset_, length);
  return {data.begin(), data.end()};
}

void CaseRun::require_buffer(PeerRange range) const {
  if (range.offset + range.length > buffer.size)
    throw CaseSkip{fmt::format("it needs {} bytes of the peer's memory", range.offset + range.length)};
}

std::uint32_t CaseRun::post_receive(PeerRange range) {
  require_buffer(range);
  host().post_receive(++last_id_, range);
  frames.remark(fmt::format("work request {} is posted: a receive of {} bytes", last_id_, range.length));
  return last_id_;
}

std::uint32_t CaseRun::post_send(PeerWork work) {
  work.id = ++last_id_;
  frames.remark(
      fmt::format("work request {} is posted: {} of {} bytes", work.id, work.opcode, work.range.length));
  host().post_send(work);
  return work.id;
}

std::optional<PeerCompletion> CaseRun::poll() {
  const std::optional<PeerCompletion> completion = host().poll();
  if (completion)
    frames.remark(fmt::format("work request {} completes: {}", completion->id, name_of(completion->status)));
  return completion;
}

PeerCompletion CaseRun::next_completion(std::uint32_t id) {
  std::optional<PeerCompletion> completion;
  await([&] { return (completion = poll()).has_value(); });
  if (completion && completion->id == id) return *completion;
  throw CaseFailure{fmt::format("a completion of work request {}", id),
                    completion ? name_of(*completion) : "none"};
}

PeerCompletion CaseRun::expect_completion(std::uint32_t id, abi::WcStatus status) {
  const PeerCompletion completion = next_completion(id);
  if (completion.status != status)
    throw CaseFailure{name_of({id, status}), "the status " + name_of(completion.status)};
  return completion;
}

void CaseRun::expect_no_completion() {
  frames.wait_until(now() + quiet_time());
  if (const std::optional<PeerCompletion> completion = poll())
    throw CaseFailure{"no completion at this point", name_of(*completion)};
}

void CaseRun::expect_in_memory(std::uint32_t offset, Bytes expected) {
  const Payload wanted{expected.begin(), expected.end()};
  Payload found;
  const PeerRange range{offset, static_cast<std::uint32_t>(expected.size())};
  if (await([&] { return (found = host().load(range)) == wanted; })) return;
  throw CaseFailure{fmt::format("the message's {} bytes at offset {} of the buffer", expected.size(), offset),
                    "that " + first_difference(expected, found)};
}

void CaseRun::note(const std::string& text) {
  if (std::ranges::count(notes, text) == 0) notes.push_back(text);
}

std::uint8_t timeout_exponent_for(Time least) {
  std::uint8_t exponent = 1;
  while (exponent < 31 && wire::ack_timeout(exponent) < least) ++exponent;
  return exponent;
}

}  // namespace rocemu::conformance
