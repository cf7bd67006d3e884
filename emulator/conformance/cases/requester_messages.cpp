// The peer as an RC requester: the packets that it sends, and which answers complete its work.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/requester_script.hpp"

namespace rocemu::conformance {
namespace {

using abi::SendFlag;

constexpr std::string_view kCutRule =
    "A message is cut into full packets and a padded last one, a PSN for each.";
constexpr std::string_view kAskRule =
    "A read of any length is one request, and its responses are placed whole.";
constexpr std::string_view kFatalRule =
    "A fatal NAK completes earlier work, fails its own with its status, and flushes the rest.";

template <SendOpcode Opcode, std::uint32_t Mtu>
void sends_each_length(CaseRun& run) {
  RequesterScript s{run, {.mtu = Mtu}};
  for (const std::uint32_t length : lengths_around(Mtu)) s.serve(s.post(Opcode, length));
  s.expect_silence();
}

template <SendOpcode Opcode>
void sends_short_and_long(CaseRun& run) {
  RequesterScript s{run};
  for (const std::uint32_t length : {5U, s.qp.mtu + 5, 0U}) s.serve(s.post(Opcode, length));
}

template <SendOpcode Opcode>
void sends_atomic(CaseRun& run) {
  RequesterScript s{run};
  const PostedRequest atomic = s.post(Opcode, wire::kAtomicSize);
  s.serve(atomic);
  Payload word(wire::kAtomicSize);
  wire::Writer{word}.write<wire::kAtomicSize>(RequesterScript::kOriginalWord);
  // The host's byte order is not known, and some adapters leave the word in that of the wire.
  if (run.host().load(atomic.range) != word) std::ranges::reverse(word);
  run.expect_in_memory(atomic.range.offset, word);
}

template <wire::NakCode Code, WcStatus Status>
void fails_on_nak(CaseRun& run) {
  RequesterScript s{run};
  const std::array work{s.post(SendOpcode::kWrite, 8), s.post(SendOpcode::kWrite, 8, {}),
                        s.post(SendOpcode::kWrite, 8)};
  for (const PostedRequest& each : work) s.expect(each.requests);
  s.ack(work[1].first_psn(), Syndrome::nak(Code));
  s.expect_done(work[0]);
  run.expect_completion(work[1].id, Status);
  run.expect_completion(work[2].id, WcStatus::kFlushed);
  s.expect_silence();
}

/// The work may fail, or may wait for a better answer.
void expect_no_success(CaseRun& run, WcStatus usual) {
  std::optional<PeerCompletion> completion;
  run.await([&] { return (completion = run.poll()).has_value(); });
  if (!completion)
    return run.note(fmt::format("it ignores the response, where hardware fails with {}", usual));
  if (completion->status == WcStatus::kSuccess) throw CaseFailure{"the work not to succeed", "it succeed"};
  if (completion->status != usual)
    run.note(fmt::format("the work fails with {}, where hardware has {}", completion->status, usual));
}

constexpr auto kRequesterMessageCases = std::to_array<ConformanceCase>({
{"requester.write-mtu-256", kOnRequests, kCutRule, sends_each_length<SendOpcode::kWrite, 256>},
{"requester.write-mtu-512", kOnRequests, kCutRule, sends_each_length<SendOpcode::kWrite, 512>},
{"requester.write-mtu-1024", kOnRequests, kCutRule, sends_each_length<SendOpcode::kWrite, 1024>},
{"requester.write-mtu-2048", kOnRequests, kCutRule, sends_each_length<SendOpcode::kWrite, 2048>},
{"requester.write-mtu-4096", kOnRequests, kCutRule, sends_each_length<SendOpcode::kWrite, 4096>},
{"requester.send-mtu-256", kOnRequests, kCutRule, sends_each_length<SendOpcode::kSend, 256>},
{"requester.send-mtu-512", kOnRequests, kCutRule, sends_each_length<SendOpcode::kSend, 512>},
{"requester.send-mtu-1024", kOnRequests, kCutRule, sends_each_length<SendOpcode::kSend, 1024>},
{"requester.send-mtu-2048", kOnRequests, kCutRule, sends_each_length<SendOpcode::kSend, 2048>},
{"requester.send-mtu-4096", kOnRequests, kCutRule, sends_each_length<SendOpcode::kSend, 4096>},
{"requester.read-mtu-256", kOnRequests, kAskRule, sends_each_length<SendOpcode::kRead, 256>},
{"requester.read-mtu-512", kOnRequests, kAskRule, sends_each_length<SendOpcode::kRead, 512>},
{"requester.read-mtu-1024", kOnRequests, kAskRule, sends_each_length<SendOpcode::kRead, 1024>},
{"requester.read-mtu-2048", kOnRequests, kAskRule, sends_each_length<SendOpcode::kRead, 2048>},
{"requester.read-mtu-4096", kOnRequests, kAskRule, sends_each_length<SendOpcode::kRead, 4096>},

{"requester.send-immediate", kOnRequests, "Immediate data goes on the last packet of a send.",
 sends_short_and_long<SendOpcode::kSendWithImmediate>},
{"requester.write-immediate", kOnRequests, "A write has its RETH on the first packet, and immediate data on the last.",
 sends_short_and_long<SendOpcode::kWriteWithImmediate>},
{"requester.send-invalidate", kOnRequests, "The key to invalidate goes on the last packet of a send.",
 sends_short_and_long<SendOpcode::kSendWithInvalidate>},
{"requester.fetch-add", kOnRequests, "A fetch-and-add carries its addend, and stores the word that comes back.",
 sends_atomic<SendOpcode::kFetchAdd>},
{"requester.compare-swap", kOnRequests, "A compare-and-swap carries both operands, and stores the word that comes back.",
 sends_atomic<SendOpcode::kCompareSwap>},
{"requester.empty", kOnRequests, "A message of no bytes is one packet, and takes one PSN.",
 [](CaseRun& run) {
   RequesterScript s{run};
   for (const SendOpcode opcode : {SendOpcode::kWrite, SendOpcode::kRead, SendOpcode::kSend}) s.serve(s.post(opcode, 0));
 }},
{"requester.solicited", kOnRequests, "The solicited bit goes on the last packet of a send that asks for it, and on no other.",
 [](CaseRun& run) {
   RequesterScript s{run};
   for (const bool is_solicited : {true, false}) {
     abi::Flags flags{SendFlag::kSignalled};
     flags.set(SendFlag::kSolicited, is_solicited);
     const Packets seen = s.serve(s.post(SendOpcode::kSend, s.qp.mtu + 1, flags));
     expect_equal("the first packet's solicited bit to be", false, seen.front().bth.solicited);
     expect_equal("the last packet's solicited bit to be", is_solicited, seen.back().bth.solicited);
   }
 }},
{"requester.ack-request", kOnRequests, "The last packet that a requester has to send asks for an ACK.",
 [](CaseRun& run) {
   RequesterScript s{run};
   expect_equal("the last packet's AckReq to be", true, s.serve(s.post(SendOpcode::kWrite, s.qp.mtu + 1)).back().bth.ack_request);
 }},
{"requester.long-message", kOnRequests, "A long message goes on as its packets are acknowledged.",
 [](CaseRun& run) {
   RequesterScript s{run};
   s.serve(s.post(SendOpcode::kWrite, std::min(40 * s.qp.mtu, 40'000U)));
 }},
{"requester.psn-wrap", kOnRequests, "The PSN after 0xffffff is 0, and an ACK from after the wrap covers what came before.",
 [](CaseRun& run) {
   RequesterScript s{run, {.psn = kNearWrap}};
   s.serve(s.post(SendOpcode::kWrite, 4 * s.qp.mtu));
   s.serve(s.post(SendOpcode::kWrite, 8));
 }},
{"requester.psn-wrap-read", kOnRequests, "The PSNs that a read uses up wrap too.",
 [](CaseRun& run) {
   RequesterScript s{run, {.psn = kNearWrap}};
   s.serve(s.post(SendOpcode::kRead, 4 * s.qp.mtu));
   s.serve(s.post(SendOpcode::kWrite, 8));
 }},
{"requester.psn-after-read", kOnRequests, "The request after a read leaves out a PSN for each packet of the response.",
 [](CaseRun& run) {
   RequesterScript s{run};
   for (const std::uint32_t length : {3 * s.qp.mtu, s.qp.mtu + 1, s.qp.mtu}) {
     s.serve(s.post(SendOpcode::kRead, length));
     s.serve(s.post(SendOpcode::kWrite, 8));
   }
 }},
{"requester.completion-needs-ack", kOnAcks, "Work completes only when its last packet is acknowledged.",
 [](CaseRun& run) {
   RequesterScript s{run};
   const PostedRequest write = s.post(SendOpcode::kWrite, s.qp.mtu + 1);
   s.expect(write.requests[0]);
   s.ack(write.first_psn());
   s.expect(write.requests[1]);
   run.expect_no_completion();
   s.answer(write);
   s.expect_done(write);
 }},
{"requester.coalesced-ack", kOnAcks, "An ACK covers all earlier PSNs and no later one, and work completes in order.",
 [](CaseRun& run) {
   RequesterScript s{run};
   const std::array work{s.post(SendOpcode::kWrite, 8), s.post(SendOpcode::kWrite, 8, {}), s.post(SendOpcode::kSend, 8),
                         s.post(SendOpcode::kWrite, 8)};
   for (const PostedRequest& each : work) s.expect(each.requests);
   s.answer(work[2]);
   s.expect_done(work[0]);
   s.expect_done(work[2]);
   run.expect_no_completion();
   s.answer(work[3]);
   s.expect_done(work[3]);
 }},
{"requester.response-covers-earlier", kOnAcks, "A read's response acknowledges the writes before it.",
 [](CaseRun& run) {
   RequesterScript s{run};
   const std::array work{s.post(SendOpcode::kWrite, 8), s.post(SendOpcode::kRead, s.qp.mtu + 8)};
   for (const PostedRequest& each : work) s.expect(each.requests);
   s.answer(work[1]);
   for (const PostedRequest& each : work) s.expect_done(each);
 }},
{"requester.read-depth", kOnRequests, "No more reads and atomics are outstanding than the QP allows.",
 [](CaseRun& run) {
   RequesterScript s{run, {.reads = 1}};
   const bool has_atomics = run.peer.traits().operations.has(abi::Access::kRemoteAtomic);
const std::array work{s.post(SendOpcode::kRead, 8), s.post(has_atomics ? SendOpcode::kFetchAdd : SendOpcode::kRead, 8), s.post(SendOpcode::kRead, 8)};
   for (const PostedRequest& each : work) {
     s.expect(each.requests);
     s.expect_silence();
     s.answer(each);
     s.expect_done(each);
   }
 }},
{"requester.fence", kOnRequests, "Work with a fence waits for the reads before it.",
 [](CaseRun& run) {
   RequesterScript s{run};
   const PostedRequest read = s.post(SendOpcode::kRead, 8);
   const PostedRequest write = s.post(SendOpcode::kWrite, 8, {SendFlag::kSignalled, SendFlag::kFence});
   s.expect(read.requests);
   s.expect_silence();
   s.answer(read);
   s.expect_done(read);
   s.serve(write);
 }},
{"requester.nak-invalid-request", kOnRequesterErrors, kFatalRule,
 fails_on_nak<wire::NakCode::kInvalidRequest, WcStatus::kRemoteInvalidRequest>},
{"requester.nak-remote-access", kOnRequesterErrors, kFatalRule,
 fails_on_nak<wire::NakCode::kRemoteAccessError, WcStatus::kRemoteAccessError>},
{"requester.nak-remote-operation", kOnRequesterErrors, kFatalRule,
 fails_on_nak<wire::NakCode::kRemoteOperationalError, WcStatus::kRemoteOperationError>},
{"requester.wrong-kind-of-response", kOnRequesterErrors, "An atomic's response does not complete a read.",
 [](CaseRun& run) {
   RequesterScript s{run};
   const PostedRequest read = s.post(SendOpcode::kRead, 8);
   s.expect(read.requests);
   ScriptPacket response = s.acknowledgement(read.first_psn());
   response.set_operation(kAtomicAcknowledge);
   s.inject(response);
   expect_no_success(run, WcStatus::kBadResponse);
 }},
{"requester.read-response-too-short", kOnRequesterErrors, "A read does not succeed with less data than it asked for.",
 [](CaseRun& run) {
   RequesterScript s{run};
   PostedRequest read = s.post(SendOpcode::kRead, 16);
   s.expect(read.requests);
   read.responses.front().payload.resize(8);
   s.answer(read);
   expect_no_success(run, WcStatus::kLocalLengthError);
 }},
{"requester.read-response-too-long", kOnRequesterErrors, "A read's response never gets past the read's buffer.",
 [](CaseRun& run) {
   RequesterScript s{run};
   
   PostedRequest read = s.post(SendOpcode::kRead, 8);
   s.expect(read.requests);
   read.responses.front().payload = run.fresh_data(16);
   s.answer(read);
   expect_no_success(run, WcStatus::kLocalLengthError);
   s.expect_guard_intact(read);
 }},
});

}  // namespace

CaseGroup requester_message_cases() { return kRequesterMessageCases; }

}  // namespace rocemu::conformance
