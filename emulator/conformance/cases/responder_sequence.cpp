// The peer as an RC responder: PSNs, the MSN, gaps, duplicates and RNR.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/responder_script.hpp"

namespace rocemu::conformance {
namespace {

/// The MSN of a response need not count the request that it answers, or one that has only just ended.
void expect_recent_msn(const ResponderScript& s, std::uint32_t msn) {
  if (msn + 1 != s.messages()) expect_equal("the MSN", s.messages(), msn);
}

// An ACK may leave before its message counts as complete, so the MSN is read from the ACK for a later
// duplicate.
void expect_msn(CaseRun& run, ResponderScript& s) {
  const ScriptPacket last = s.any_request();
  s.complete(last);
  run.frames.wait_until(run.now() + run.quiet_time());
  s.inject(last);
  if (last.family() == wire::Family::kWrite)
    return expect_equal("the MSN", s.messages(), s.expect_ack_for(last).aeth.msn);
  expect_recent_msn(s, s.expect_response("the response again").aeth.msn);
}

/// Loses one request, and sends the one after it. Returns the lost one.
ScriptPacket open_gap(ResponderScript& s) {
  ScriptPacket lost = s.any_request();
  s.inject(s.any_request());
  s.expect_nak(kSequenceNak, lost.bth.psn);
  return lost;
}

void expect_duplicate_acknowledged(CaseRun& run, ResponderScript& s, const ScriptPacket& duplicate) {
  s.inject(duplicate);
  if (s.expect_ack_for(duplicate).bth.psn != s.expected_psn().previous())
    run.note("it acknowledges a duplicate with an earlier PSN than the latest that it has executed");
}

void expect_same_atomic_result(ResponderScript& s, const ScriptPacket& atomic, std::uint64_t result) {
  s.inject(atomic);
  expect_equal("the word from the first time,", result, s.expect_atomic_ack(atomic));
}

/// Returns the word, and changes nothing.
std::uint64_t word_at(ResponderScript& s, std::uint32_t offset) {
  const ScriptPacket atomic = s.fetch_add(offset, 0);
  s.deliver(atomic);
  return s.expect_atomic_ack(atomic);
}

void expect_gap_before(ResponderScript& s, const ScriptPacket& request) {
  ScriptPacket ahead = request;
  ahead.bth.psn = request.bth.psn + 1;
  s.inject(ahead);
  s.expect_nak(kSequenceNak, request.bth.psn);
  s.expect_silence();
}

constexpr std::string_view kGapRule =
    "Any kind of request beyond the expected PSN gets a sequence NAK, and is not executed.";
constexpr Syndrome kUsualRnrNak = Syndrome::receiver_not_ready(PeerQpSettings{}.min_rnr_timer);

constexpr auto kResponderSequenceCases = std::to_array<ConformanceCase>({
    {"responder.psn-wrap-write", kOnPsns, "The PSN after 0xffffff is 0, also within a message.",
     [](CaseRun& run) {
       ResponderScript s{run, {.psn = kNearWrap}};
       s.complete(s.write({0, 4 * s.qp.mtu}));
       s.expect_working();
       s.expect_memory();
     }},
    {"responder.psn-wrap-read", kOnPsns, "The PSNs of a read's responses wrap too.",
     [](CaseRun& run) {
       ResponderScript s{run, {.psn = kNearWrap}};
       s.complete(s.read({0, 4 * s.qp.mtu}));
       s.expect_working();
     }},
    {"responder.psn-wrap-gap", kOnPsns, "A PSN just after the wrap is ahead of one just before it.",
     [](CaseRun& run) {
       ResponderScript s{run, {.psn = Psn{wire::kMask24}}};
       s.complete(open_gap(s));
       s.expect_working();
     }},
    {"responder.psn-wrap-duplicate", kOnPsns, "A PSN just before the wrap is behind one just after it.",
     [](CaseRun& run) {
       ResponderScript s{run, {.psn = Psn{wire::kMask24}}};
       const Packets writes = joined({s.write({0, 8}), s.write({0, 8})});
       s.complete(writes);
       expect_duplicate_acknowledged(run, s, writes.front());
       s.expect_memory();
     }},
    {"responder.psn-after-read", kOnPsns, "A read uses up one PSN for each packet of its response.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint32_t mtu = s.qp.mtu;
       for (const std::uint32_t length : {mtu, mtu + 1, 3 * mtu, std::min(s.memory.size(), 70 * mtu)}) {
         s.complete(s.read({0, length}));
         s.expect_working();
       }
     }},
    {"responder.psn-within-read", kOnPsns, "A request with a PSN that a read has used up is not executed.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, 16});
       const ScriptPacket read = s.read({0, 3 * s.qp.mtu});
       s.complete(read);
       ScriptPacket write = s.write({8, 8}).front();
       write.bth.psn = read.bth.psn + 1;
       s.inject(write);
       s.expect_working();
       s.expect_memory();
     }},
    {"responder.msn-writes", kOnMsns, "The MSN counts each write once, however many packets it has.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint32_t length : {8U, 3 * s.qp.mtu, 0U}) s.complete(s.write({0, length}));
       expect_msn(run, s);
     }},
    {"responder.msn-sends", kOnMsns, "The MSN counts each send once, however many packets it has.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint32_t length : {8U, 3 * s.qp.mtu, 0U}) {
         s.post_receive({0, length});
         s.complete(s.send(length));
       }
       expect_msn(run, s);
     }},
    {"responder.msn-reads", kOnMsns, "The MSN counts each read once, however many packets answer it.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint32_t length : {8U, 3 * s.qp.mtu}) s.complete(s.read({0, length}));
       expect_msn(run, s);
     }},
    {"responder.msn-atomics", kOnMsns, "The MSN counts each atomic once.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.complete(s.fetch_add(0, 1));
       s.complete(s.compare_swap(0, 1, 2));
       expect_msn(run, s);
     }},
    {"responder.msn-duplicates", kOnMsns,
     "The MSN counts no duplicate, and no request that was out of sequence.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const ScriptPacket write = s.write({0, 8}).front();
       s.complete(write);
       s.inject(Packets{write, write});
       s.complete(open_gap(s));
       s.rewind();
       expect_msn(run, s);
     }},
    {"responder.msn-duplicate-read", kOnMsns, "A read's responses have the MSN, and a duplicate read does not raise it.",
[](CaseRun& run) {
ResponderScript s{run};
for (int count = 0; count < 2; ++count) s.complete(s.read({0, 8}));
const ScriptPacket read = s.read({0, 8});
s.deliver(read);
expect_recent_msn(s, s.expect_read_response(read).back().aeth.msn);
for (int count = 0; count < 2; ++count) {
s.inject(read);
s.expect_read_response(read, /*is_duplicate=*/true);
}
expect_msn(run, s);
}},
{"responder.msn-duplicate-atomic", kOnMsns, "An atomic's response has the MSN, and a duplicate atomic does not raise it.",
[](CaseRun& run) {
ResponderScript s{run};
for (int count = 0; count < 2; ++count) word_at(s, 8);
const ScriptPacket add = s.fetch_add(8, 1);
s.deliver(add);
expect_recent_msn(s, s.expect_response("the response to an atomic").aeth.msn);
for (int count = 0; count < 2; ++count) {
s.inject(add);
s.expect_atomic_ack(add);
}
expect_msn(run, s);
}},
{"responder.msn-in-nak", kOnMsns, "A NAK has the MSN too.",
[](CaseRun& run) {
ResponderScript s{run};
for (int count = 0; count < 3; ++count) s.complete(s.any_request());
s.any_request();
s.inject(s.any_request());
expect_recent_msn(s, s.expect_nak(kSequenceNak, s.expected_psn()).msn);
}},
{"responder.gap-before-read", kOnValidation, kGapRule,
[](CaseRun& run) {
ResponderScript s{run};
expect_gap_before(s, s.read({0, 8}));
s.expect_working();
}},
{"responder.gap-before-atomic", kOnValidation, kGapRule,
[](CaseRun& run) {
ResponderScript s{run};
const std::uint64_t word = word_at(s, 8);
expect_gap_before(s, s.fetch_add(8, 1));
s.rewind();
expect_equal("the word", word, word_at(s, 8));
}},
{"responder.gap-before-send", kOnValidation, kGapRule,
[](CaseRun& run) {
ResponderScript s{run};
const std::uint32_t id = s.post_receive({0, 64});
expect_gap_before(s, s.send(10).front());
s.rewind();
s.complete(s.send(20));
expect_receive(run, id, 20);
}},
{"responder.gap", kOnValidation,
     "A request beyond the expected PSN gets a sequence NAK with the expected PSN.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.complete(s.any_request());
       s.complete(open_gap(s));
     }},
    {"responder.gap-not-executed", kOnValidation,
     "A request beyond the expected PSN is not executed, then or later.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.require_visible_memory();
       s.fill({0, 32});
       const Packets writes = joined({s.write({0, 8}), s.write({16, 8})});
       s.inject(writes[1]);
       s.expect_nak(kSequenceNak, writes[0].bth.psn);
       s.complete(writes[0]);
       s.expect_memory();
     }},
    {"responder.gap-single-nak", kOnResponses, "One gap gets one NAK, however many packets come after it.",
     [](CaseRun& run) {
       ResponderScript s{run};
       open_gap(s);
       s.inject(Packets{s.any_request(), s.any_request(), s.any_request()});
       s.expect_silence();
       s.expect_working();
     }},
    {"responder.gap-again", kOnResponses,
     "Once the expected PSN has come, the next gap gets a NAK of its own.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (int gap = 0; gap < 3; ++gap) {
         s.complete(open_gap(s));
         s.rewind();
       }
     }},
    {"responder.gap-within-message", kOnValidation,
     "After a gap within a message, the message goes on where it broke off.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const Packets write = s.write({0, (3 * s.qp.mtu) + 5});
       s.deliver(write[0]);
       s.inject(std::span{write}.subspan(2));
       s.expect_nak(kSequenceNak, write[1].bth.psn);
       s.deliver(std::span{write}.subspan(1));
       s.expect_ack();
       s.expect_memory();
     }},
    {"responder.gap-far-ahead", kOnPsns, "A PSN a quarter of the space ahead is a gap, and not a duplicate.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket request = s.any_request();
       request.bth.psn = request.bth.psn + (Psn::kHalfSpace / 2);
       s.inject(request);
       s.expect_nak(kSequenceNak, s.expected_psn());
       s.expect_working();
     }},
    {"responder.duplicate-far-behind", kOnPsns,
     "A PSN a quarter of the space behind is a duplicate, and gets no NAK.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, 16});
       ScriptPacket write = s.write({8, 8}).front();
       write.bth.psn = write.bth.psn + (3 * Psn::kHalfSpace / 2);
       s.inject(write);
       s.expect_working();
       s.expect_memory();
     }},
    {"responder.duplicate-write-acknowledged", kOnResponses, "A duplicate write is acknowledged again.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const Packets writes = joined({s.write({0, 8}), s.write({8, 8})});
       s.complete(writes);
       s.expect_silence();
       for (const ScriptPacket& write : writes) expect_duplicate_acknowledged(run, s, write);
       s.expect_working();
     }},
    {"responder.duplicate-write", kOnValidation, "A duplicate write does not undo a later one.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.require_visible_memory();
       const Packets writes = joined({s.write({8, 8}), s.write({8, 8})});
       s.complete(writes);
       s.inject(writes.front());
       s.expect_working();
       s.expect_memory();
     }},
    {"responder.duplicate-send", kOnValidation,
     "A duplicate send is acknowledged again, and takes no receive.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::array ids{s.post_receive({0, 64}), s.post_receive({64, 64})};
       const ScriptPacket send = s.send(10).front();
       s.complete(send);
       expect_duplicate_acknowledged(run, s, send);
       s.complete(s.send(20));
       expect_receive(run, ids[0], 10);
       expect_receive(run, ids[1], 20);
       s.expect_memory();
     }},
    {"responder.duplicate-send-without-receive", kOnValidation,
     "A duplicate send needs no receive, so it gets no RNR NAK.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.post_receive({0, 64});
       const ScriptPacket send = s.send(10).front();
       s.complete(send);
       expect_duplicate_acknowledged(run, s, send);
     }},
    {"responder.duplicate-write-immediate", kOnValidation,
     "A duplicate write with immediate data takes no receive.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::array ids{s.post_receive({}), s.post_receive({})};
       const ScriptPacket write = s.write({0, 8}, 1).front();
       s.complete(write);
       expect_duplicate_acknowledged(run, s, write);
       s.complete(s.write({0, 8}, 2));
       expect_receive(run, ids[0], 8, 1);
       expect_receive(run, ids[1], 8, 2);
     }},
    {"responder.duplicate-within-message", kOnValidation,
     "Duplicates in the middle of a message do not disturb it.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const Packets write = s.write({0, (2 * s.qp.mtu) + 5});
       s.deliver(std::span{write}.first(2));
       s.inject(std::span{write}.first(2));
       s.complete(write[2]);
       s.expect_memory();
     }},
    {"responder.duplicate-end-of-message", kOnValidation, "The Middle and Last of a finished message are duplicates, and no bad order.",
[](CaseRun& run) {
ResponderScript s{run};
const Packets write = s.write({0, (2 * s.qp.mtu) + 5});
s.complete(write);
s.inject(write[1]);
expect_duplicate_acknowledged(run, s, write[2]);
s.expect_working();
s.expect_memory();
}},
{"responder.duplicate-read", kOnResponses, "A duplicate read is answered again, with the same PSNs.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, 3 * s.qp.mtu});
       const ScriptPacket read = s.read({8, (2 * s.qp.mtu) + 5});
       s.complete(read);
if (s.serves(abi::Access::kRemoteWrite)) s.complete(s.write({0, 8}));
s.inject(read);
       s.expect_read_response(read, /*is_duplicate=*/true);
       s.expect_working();
     }},
    {"responder.duplicate-read-rest", kOnResponses,
     "A duplicate read may ask for only the rest of the original.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, 3 * s.qp.mtu});
       ScriptPacket read = s.read({0, (2 * s.qp.mtu) + 5});
       s.complete(read);
       while (read.reth.length > s.qp.mtu) {
         read.bth.psn = read.bth.psn + 1;
         read.reth = {read.reth.address + s.qp.mtu, read.reth.rkey, read.reth.length - s.qp.mtu};
         s.inject(read);
         s.expect_read_response(read, /*is_duplicate=*/true);
       }
       s.expect_working();
     }},
    {"responder.duplicate-read-fresh", kOnResponses, "A duplicate read reads memory again.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const ScriptPacket read = s.read({0, 16});
       s.complete(read);
       s.fill({0, 16});
       s.inject(read);
       s.expect_read_response(read, /*is_duplicate=*/true);
     }},
    {"responder.duplicate-fetch-add", kOnResponses,
     "A duplicate fetch-and-add returns the saved word, and adds nothing.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint64_t word = word_at(s, 8);
       const ScriptPacket add = s.fetch_add(8, 5);
       s.complete(add);
       expect_same_atomic_result(s, add, word);
       expect_equal("the word", word + 5, word_at(s, 8));
     }},
    {"responder.duplicate-compare-swap", kOnResponses, "A duplicate compare-and-swap returns the saved word.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint64_t word = word_at(s, 8);
       const ScriptPacket swap = s.compare_swap(8, word, ~word);
       s.complete(swap);
       expect_same_atomic_result(s, swap, word);
       expect_equal("the word", ~word, word_at(s, 8));
     }},
    {"responder.duplicate-older-atomics", kOnResponses, "As many results are saved as the QP has resources.",
     [](CaseRun& run) {
       ResponderScript s{run};
       std::uint64_t word = word_at(s, 8);
       Packets adds(s.qp.reads);
       for (ScriptPacket& add : adds) s.complete(add = s.fetch_add(8, 1));
       for (const ScriptPacket& add : adds) expect_same_atomic_result(s, add, word++);
     }},
    {"responder.duplicate-forgotten-atomic", kOnResponses,
     "An atomic whose result is no longer saved is never executed again.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint64_t word = word_at(s, 8);
       const ScriptPacket add = s.fetch_add(8, 5);
       s.complete(add);
       for (std::uint32_t later = 0; later < 2U * s.qp.reads; ++later) word_at(s, 16);
       s.inject(add);
s.deliver(s.fetch_add(8, 0));
ScriptPacket answer = s.expect_response("the response to an atomic");
if (answer.family() != wire::Family::kAtomicAcknowledge)
         return run.note("it refuses a duplicate atomic that it has forgotten, where others stay silent");
       if (answer.bth.psn == add.bth.psn) {
expect_equal("the word from the first time,", word, answer.atomic_ack.original);
answer = s.expect_response("the response to an atomic");
}
expect_equal("the word", word + 5, answer.atomic_ack.original);
     }},
    {"responder.rnr", kOnResponses,
     "A send with no receive gets an RNR NAK, and is executed when it comes again.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const ScriptPacket send = s.send(12).front();
       for (int attempt = 0; attempt < 2; ++attempt) {
         s.inject(send);
         s.expect_nak(kUsualRnrNak, send.bth.psn);
       }
       const std::uint32_t id = s.post_receive({0, 64});
       s.complete(send);
       expect_receive(run, id, 12);
     }},
    {"responder.rnr-timer", kOnResponses, "An RNR NAK carries the QP's own timer code.",
     [](CaseRun& run) {
       ResponderScript s{run, {.min_rnr_timer = 25}};
       s.inject(s.send(12));
       s.expect_nak(Syndrome::receiver_not_ready(25), s.expected_psn());
     }},
    {"responder.rnr-single-nak", kOnResponses,
     "The packets behind one that got an RNR NAK get no sequence NAK.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const Packets send = s.send(2 * s.qp.mtu);
       s.inject(send);
       s.expect_nak(kUsualRnrNak, s.expected_psn());
       s.expect_silence();
       s.post_receive({0, 2 * s.qp.mtu});
       s.complete(send);
     }},
    {"responder.rnr-write-immediate", kOnResponses,
     "A write with immediate data needs its receive only at the last packet.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const Packets write = s.write({0, s.qp.mtu + 4}, kTestImmediate);
       s.deliver(write[0]);
       s.inject(write[1]);
       s.expect_nak(kUsualRnrNak, write[1].bth.psn);
       const std::uint32_t id = s.post_receive({});
       s.complete(write[1]);
       expect_receive(run, id, s.qp.mtu + 4, kTestImmediate);
       s.expect_memory();
     }},
});

}  // namespace

CaseGroup responder_sequence_cases() { return kResponderSequenceCases; }

}  // namespace rocemu::conformance
