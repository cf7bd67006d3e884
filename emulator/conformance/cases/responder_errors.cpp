// The peer as an RC responder that is sent what it must refuse.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/responder_script.hpp"

namespace rocemu::conformance {
namespace {

using abi::Access;
using enum abi::Access;

constexpr std::string_view kKeyRule = "A key that the peer has not given out gets a remote access NAK.";
constexpr std::string_view kBelowRule = "An address below the MR gets a remote access NAK.";
constexpr std::string_view kBeyondRule = "A range that ends beyond the MR gets a remote access NAK.";
constexpr std::string_view kRightRule = "An MR without the right gets a remote access NAK.";
constexpr std::string_view kDisabledRule = "An operation that the QP has not enabled is refused.";

/// A request for 8 bytes at any address, with any key.
ScriptPacket request_for(ResponderScript& s, Access operation, std::uint64_t address, std::uint32_t key) {
  ScriptPacket packet;
  if (operation == kRemoteWrite) packet = s.write({0, 8}).front();
  if (operation == kRemoteRead) packet = s.read({0, 8});
  if (operation == kRemoteAtomic) packet = s.fetch_add(0, 1);
  packet.reth.address = packet.atomic.address = address;
  packet.reth.rkey = packet.atomic.rkey = key;
  return packet;
}

/// With a host, the MR lies inside the buffer, so that an access outside it shows.
PeerRegion inner_region(CaseRun& run, std::uint32_t length, AccessFlags access = kRemoteAccess,
                        bool is_in_other_pd = false) {
  constexpr std::uint32_t kOffset = 64;
  if (run.peer.host() == nullptr && access == kRemoteAccess && !is_in_other_pd) return run.buffer;
  return {run.buffer.address + kOffset, length,
          run.host().register_mr({kOffset, length}, access, is_in_other_pd)};
}

void expect_refused(ResponderScript& s, const ScriptPacket& request, Syndrome nak) {
  s.inject(request);
  s.expect_nak(nak, request.bth.psn);
  s.expect_memory_after_failure();
}

template <Access Operation>
void refuses_bad_key(CaseRun& run) {
  for (const unsigned bit : {0U, 12U, 31U}) {
    ResponderScript s{run};
    expect_refused(s, request_for(s, Operation, run.buffer.address, run.buffer.rkey ^ (1U << bit)),
                   kAccessNak);
  }
}

template <Access Operation>
void refuses_below(CaseRun& run) {
  ResponderScript s{run};
  const PeerRegion region = inner_region(run, 64);
  expect_refused(s, request_for(s, Operation, region.address - 8, region.rkey), kAccessNak);
}

template <Access Operation>
void refuses_beyond(CaseRun& run) {
  ResponderScript s{run};
  const PeerRegion region = inner_region(run, 68);
  const std::uint64_t end = region.address + region.size;
  expect_refused(s,
                 request_for(s, Operation, Operation == kRemoteAtomic ? end / 8 * 8 : end - 7, region.rkey),
                 kAccessNak);
}

template <Access Operation>
void refuses_without_right(CaseRun& run) {
  ResponderScript s{run};
  const PeerRegion region = inner_region(run, 64, kRemoteAccess.without({Operation}));
  expect_refused(s, request_for(s, Operation, region.address, region.rkey), kAccessNak);
}

template <Access Operation>
void refuses_disabled(CaseRun& run) {
  ResponderScript s{run, {.access = kRemoteAccess.without({Operation})}};
  s.inject(request_for(s, Operation, run.buffer.address, run.buffer.rkey));
  const std::string expected = fmt::format("{} or {}", kInvalidRequestNak, kAccessNak);
  const ScriptPacket answer = s.expect_response(expected);
  if (answer.aeth.syndrome == kAccessNak)
    run.note("it answers with a remote access NAK, where Linux answers that the request is invalid");
  else if (answer.aeth.syndrome != kInvalidRequestNak)
    throw CaseFailure{expected, describe(answer)};
  s.expect_memory_after_failure();
}

/// Starts a write of three packets, and returns its second.
ScriptPacket begin_write(ResponderScript& s) {
  const Packets write = s.write({0, 3 * s.qp.mtu});
  s.deliver(write[0]);
  s.rewind();
  s.memory.forget({0, 3 * s.qp.mtu});
  return write[1];
}

template <std::size_t Index>
void refuses_without_first(CaseRun& run) {
  ResponderScript s{run};
  s.complete(s.write({0, 2 * s.qp.mtu}));
  ScriptPacket packet = s.write({0, 3 * s.qp.mtu}).at(Index);
  packet.bth.psn = s.expected_psn();
  packet.bth.ack_request = true;
  expect_refused(s, packet, kInvalidRequestNak);
}

/// For the checks of a write's length against its RETH, which a responder may leave out.
void expect_refused_or_note(CaseRun& run, ResponderScript& s, const ScriptPacket& write) {
  s.inject(write);
  const ScriptPacket answer = s.expect_response(fmt::format("{} or an ACK", kInvalidRequestNak));
  if (answer.is_plain_ack())
    run.note("it does not check a write's packets against the length in the RETH");
  else if (answer.aeth.syndrome != kInvalidRequestNak)
    throw CaseFailure{describe(kInvalidRequestNak), describe(answer)};
}

constexpr auto kResponderErrorCases = std::to_array<ConformanceCase>({
    {"responder.write-bad-key", kOnResponderErrors, kKeyRule, refuses_bad_key<kRemoteWrite>},
    {"responder.read-bad-key", kOnResponderErrors, kKeyRule, refuses_bad_key<kRemoteRead>},
    {"responder.atomic-bad-key", kOnResponderErrors, kKeyRule, refuses_bad_key<kRemoteAtomic>},
    {"responder.write-below-range", kOnResponderErrors, kBelowRule, refuses_below<kRemoteWrite>},
    {"responder.read-below-range", kOnResponderErrors, kBelowRule, refuses_below<kRemoteRead>},
    {"responder.atomic-below-range", kOnResponderErrors, kBelowRule, refuses_below<kRemoteAtomic>},
    {"responder.write-beyond-range", kOnResponderErrors, kBeyondRule, refuses_beyond<kRemoteWrite>},
    {"responder.read-beyond-range", kOnResponderErrors, kBeyondRule, refuses_beyond<kRemoteRead>},
    {"responder.atomic-beyond-range", kOnResponderErrors, kBeyondRule, refuses_beyond<kRemoteAtomic>},
    {"responder.write-no-right", kOnResponderErrors, kRightRule, refuses_without_right<kRemoteWrite>},
    {"responder.read-no-right", kOnResponderErrors, kRightRule, refuses_without_right<kRemoteRead>},
    {"responder.atomic-no-right", kOnResponderErrors, kRightRule, refuses_without_right<kRemoteAtomic>},
    {"responder.write-not-enabled", kOnResponderErrors, kDisabledRule, refuses_disabled<kRemoteWrite>},
    {"responder.read-not-enabled", kOnResponderErrors, kDisabledRule, refuses_disabled<kRemoteRead>},
    {"responder.atomic-not-enabled", kOnResponderErrors, kDisabledRule, refuses_disabled<kRemoteAtomic>},

    {"responder.write-up-to-end", kOnResponderErrors, "The first and the last bytes of an MR can be written.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRegion region = inner_region(run, 68);
       for (const std::uint64_t address : {region.address, region.address + region.size - 8}) {
         s.complete(request_for(s, kRemoteWrite, address, region.rkey));
       }
     }},
    {"responder.write-ends-beyond-range", kOnResponderErrors,
     "A write whose last packet lies beyond the MR gets a remote access NAK, and writes nothing there.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRegion region = inner_region(run, 2 * s.qp.mtu);
       Packets write = s.write({0, (2 * s.qp.mtu) + 1});
       write[0].reth = {region.address + region.size - (std::uint64_t{2} * s.qp.mtu), region.rkey,
                        write[0].reth.length};
       s.memory.forget({static_cast<std::uint32_t>(region.address - run.buffer.address), 2 * s.qp.mtu});
       s.inject(write);
       s.expect_nak(kAccessNak, write.front().bth.psn, write.back().bth.psn);
       s.expect_memory_after_failure();
     }},
    {"responder.read-ends-beyond-range", kOnResponderErrors,
     "A read whose last packet lies beyond the MR gets a remote access NAK in place of that packet.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRegion region = inner_region(run, 2 * s.qp.mtu);
       ScriptPacket read = s.read({0, (2 * s.qp.mtu) + 1});
       read.reth = {region.address + region.size - (std::uint64_t{2} * s.qp.mtu), region.rkey,
                    read.reth.length};
       s.inject(read);
       // A responder may check each packet as it comes to it.
       ScriptPacket answer = s.expect_response(describe(kAccessNak));
       for (int count = 0; count < 2 && answer.family() == wire::Family::kReadResponse; ++count)
         answer = s.expect_response(describe(kAccessNak));
       if (answer.aeth.syndrome != kAccessNak) throw CaseFailure{describe(kAccessNak), describe(answer)};
     }},
    {"responder.length-high-bits", kOnResponderErrors, "All the bits of a RETH's length count.",
     [](CaseRun& run) {
       for (const unsigned bit : {16U, 24U}) {
         ResponderScript s{run};
         const PeerRegion region = inner_region(run, 64);
         ScriptPacket read = request_for(s, kRemoteRead, region.address + region.size - 8, region.rkey);
         read.reth.length |= 1U << bit;
         expect_refused(s, read, kAccessNak);
       }
     }},
    {"responder.duplicate-read-elsewhere", kOnResponderErrors,
     "A duplicate read is no way to memory outside the MR.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRegion region = inner_region(run, 64);
       s.fill({static_cast<std::uint32_t>(region.address - run.buffer.address), 8});
       ScriptPacket read = request_for(s, kRemoteRead, region.address, region.rkey);
       s.deliver(read);
       const Payload original = s.expect_read_response(read).front().payload;
       read.reth.address = region.address + region.size;
       s.inject(read);
       const std::optional<ScriptPacket> answer = s.next_response(run.now() + (4 * run.quiet_time()));
       if (answer && answer->family() == wire::Family::kReadResponse && answer->payload != original)
         throw CaseFailure{"a NAK, silence or the first answer again",
                           describe(*answer) + ", with other data"};
     }},
    {"responder.address-wraps", kOnResponderErrors,
     "A range that wraps around the address space is in no MR.",
     [](CaseRun& run) {
       ResponderScript s{run};
       expect_refused(s, request_for(s, kRemoteWrite, ~std::uint64_t{3}, run.buffer.rkey), kAccessNak);
     }},
    {"responder.address-high-bits", kOnResponderErrors, "All 64 bits of an address count.",
     [](CaseRun& run) {
       ResponderScript s{run};
       expect_refused(
           s, request_for(s, kRemoteWrite, run.buffer.address ^ (std::uint64_t{1} << 62U), run.buffer.rkey),
           kAccessNak);
     }},
    {"responder.other-pd", kOnResponderErrors, "An MR of another PD than the QP's gets a remote access NAK.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRegion region = inner_region(run, 64, kRemoteAccess, /*is_in_other_pd=*/true);
       expect_refused(s, request_for(s, kRemoteWrite, region.address, region.rkey), kAccessNak);
     }},
    {"responder.deregistered-key", kOnResponderErrors, "A key stops working when its MR is deregistered.",
     [](CaseRun& run) {
       ResponderScript s{run};
       PeerHost& host = run.host();
       const PeerRegion region = inner_region(run, 64);
       s.complete(request_for(s, kRemoteWrite, region.address, region.rkey));
       s.expect_memory();
       host.deregister_mr(region.rkey);
       expect_refused(s, request_for(s, kRemoteWrite, region.address, region.rkey), kAccessNak);
     }},
    {"responder.atomic-misaligned", kOnResponderErrors,
     "An atomic whose address is no multiple of 8 is an invalid request.",
     [](CaseRun& run) {
       ResponderScript s{run};
       expect_refused(s, s.fetch_add(4, 1), kInvalidRequestNak);
     }},
    {"responder.read-without-resources", kOnResponderErrors,
     "A read is an invalid request if the QP has no resources for one.",
     [](CaseRun& run) {
       ResponderScript s{run, {.reads = 0}};
       const ScriptPacket read = s.read({0, 8});
       s.inject(read);
       const ScriptPacket answer = s.expect_response(describe(kInvalidRequestNak));
       if (answer.family() == wire::Family::kReadResponse)
         run.note("it serves more reads than the QP was given resources for");
       else if (answer.aeth.syndrome != kInvalidRequestNak)
         throw CaseFailure{describe(kInvalidRequestNak), describe(answer)};
     }},
    {"responder.send-too-long", kOnResponderErrors,
     "A send that overflows its receive is an invalid request, fails the receive, and writes nothing beyond "
     "it.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRange buffer{0, s.qp.mtu + 44};
       const std::uint32_t id = s.post_receive(buffer);
       const Packets send = s.send(buffer.length + 1);
       s.deliver(send[0]);
       s.memory.forget(buffer);
       expect_refused(s, send[1], kInvalidRequestNak);
       const WcStatus status = run.next_completion(id).status;
       if (status == WcStatus::kSuccess) throw CaseFailure{"the receive to fail", "it succeed"};
       if (status != WcStatus::kLocalLengthError)
         run.note(fmt::format("the receive fails with {}, where hardware has {}", status,
                              WcStatus::kLocalLengthError));
     }},
    {"responder.middle-without-first", kOnValidation,
     "A message that starts with Middle is an invalid request.", refuses_without_first<1>},
    {"responder.last-without-first", kOnValidation, "A message that starts with Last is an invalid request.",
     refuses_without_first<2>},
    {"responder.new-message-too-early", kOnValidation,
     "A message that starts before the last has ended is an invalid request.",
     [](CaseRun& run) {
       ResponderScript s{run};
       begin_write(s);
       expect_refused(s, s.write({0, 8}).front(), kInvalidRequestNak);
     }},
    {"responder.other-operation-within-message", kOnValidation,
     "A send's packet within a write is an invalid request.",
     [](CaseRun& run) {
       ResponderScript s{run};
       if (run.peer.host() != nullptr) s.post_receive({0, 3 * s.qp.mtu});
       ScriptPacket packet = begin_write(s);
       packet.set_operation(kSendLast);
       packet.bth.ack_request = true;
       expect_refused(s, packet, kInvalidRequestNak);
     }},
    {"responder.reserved-opcode", kOnValidation,
     "A reserved RC opcode is an invalid request, and is never executed.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket packet = s.any_request();
       packet.set_operation(wire::Operation{0x1F});
       s.inject(packet);
       const std::optional<ScriptPacket> answer = s.next_response(run.answer_deadline());
       if (answer && answer->aeth.syndrome != kInvalidRequestNak)
         throw CaseFailure{describe(kInvalidRequestNak), describe(*answer)};
       if (answer) return;
       // Silence counts only from a peer that is there.
       s.expect_working();
       run.note("it drops a reserved opcode without a NAK");
     }},
    {"responder.first-below-mtu", kOnValidation,
     "A First packet that is shorter than the MTU is an invalid request.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket first = s.write({0, 2 * s.qp.mtu}).front();
       first.payload.resize(s.qp.mtu - 4);
       first.bth.ack_request = true;
       s.memory.forget({0, 2 * s.qp.mtu});
       expect_refused(s, first, kInvalidRequestNak);
     }},
    {"responder.middle-below-mtu", kOnValidation,
     "A Middle packet that is shorter than the MTU is an invalid request.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket middle = begin_write(s);
       middle.payload.resize(s.qp.mtu - 4);
       middle.bth.ack_request = true;
       expect_refused(s, middle, kInvalidRequestNak);
     }},
    {"responder.payload-above-mtu", kOnValidation, "A payload above the MTU is an invalid request.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket write = s.write({0, s.qp.mtu + 4}).front();
       write.set_operation(kWriteOnly);
       write.bth.ack_request = true;
       write.payload = run.fresh_data(write.reth.length);
       s.memory.forget({0, write.reth.length});
       expect_refused(s, write, kInvalidRequestNak);
     }},
    {"responder.write-shorter-than-reth", kOnValidation,
     "A write that ends before its RETH's length may be refused as invalid.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket write = s.write({0, 16}).front();
       write.payload.resize(8);
       expect_refused_or_note(run, s, write);
     }},
    {"responder.write-longer-than-reth", kOnValidation,
     "A write with more data than its RETH says never gets past the MR.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const PeerRegion region = inner_region(run, 8);
       ScriptPacket write = request_for(s, kRemoteWrite, region.address + region.size - 8, region.rkey);
       write.payload = run.fresh_data(16);
       s.memory.forget({static_cast<std::uint32_t>(region.address - run.buffer.address), 8});
       s.inject(write);
       const ScriptPacket answer = s.expect_response("a NAK");
       if (answer.is_plain_ack())
         run.note("it acknowledges a write with more data than its RETH says");
       else if (answer.aeth.syndrome != kInvalidRequestNak && answer.aeth.syndrome != kAccessNak)
         throw CaseFailure{fmt::format("{} or {}", kInvalidRequestNak, kAccessNak), describe(answer)};
       s.expect_memory_after_failure();
     }},
    {"responder.nak-after-earlier-responses", kOnResponses,
     "A NAK waits behind the responses to an earlier read.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const ScriptPacket read = s.read({0, 3 * s.qp.mtu});
       const ScriptPacket bad = request_for(s, kRemoteWrite, run.buffer.address, run.buffer.rkey ^ 1U);
       s.deliver(read);
       s.inject(bad);
       s.expect_read_response(read);
       s.expect_nak(kAccessNak, bad.bth.psn);
     }},
    {"responder.error-state", kOnResponderErrors, "After a fatal NAK, the QP executes nothing more.",
     [](CaseRun& run) {
       ResponderScript s{run};
       expect_refused(s, request_for(s, kRemoteWrite, run.buffer.address, run.buffer.rkey ^ 1U), kAccessNak);
       s.rewind();
       s.inject(joined({s.write({0, 8}), s.write({8, 8})}));
       while (const std::optional<ScriptPacket> answer = s.next_response(run.now() + run.quiet_time())) {
         if (answer->is_plain_ack()) throw CaseFailure{"no ACK from a QP that has failed", describe(*answer)};
       }
       s.expect_memory_after_failure();
     }},
    {"responder.error-flushes-receives", kOnResponderErrors, "A QP that has failed flushes its receives.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::array ids{s.post_receive({0, 8}), s.post_receive({8, 8})};
       expect_refused(s, request_for(s, kRemoteWrite, run.buffer.address, run.buffer.rkey ^ 1U), kAccessNak);
       for (const std::uint32_t id : ids) run.expect_completion(id, WcStatus::kFlushed);
     }},
});

}  // namespace

CaseGroup responder_error_cases() { return kResponderErrorCases; }

}  // namespace rocemu::conformance
