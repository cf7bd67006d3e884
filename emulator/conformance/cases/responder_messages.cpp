// The peer as an RC responder, with nothing lost and nothing wrong.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/responder_script.hpp"

namespace rocemu::conformance {
namespace {

constexpr std::string_view kWriteRule = "A write of any length is placed whole, and its padding is not.";
constexpr std::string_view kSendRule =
    "A send of any length fills its receive, which reports the length without padding.";
constexpr std::string_view kReadRule =
    "A read is answered with full packets and a padded last one, a PSN for each.";

template <std::uint32_t Mtu>
void takes_writes(CaseRun& run) {
  ResponderScript s{run, {.mtu = Mtu}};
  for (const std::uint32_t length : lengths_around(Mtu)) {
    s.fill({0, length + 16});
    s.complete(s.write({8, length}));
    s.expect_memory();
  }
}

template <std::uint32_t Mtu>
void takes_sends(CaseRun& run) {
  ResponderScript s{run, {.mtu = Mtu}};
  for (const std::uint32_t length : lengths_around(Mtu)) {
    const std::uint32_t id = s.post_receive({8, length});
    s.complete(s.send(length));
    expect_receive(run, id, length);
    s.expect_memory();
  }
}

template <std::uint32_t Mtu>
void answers_reads(CaseRun& run) {
  ResponderScript s{run, {.mtu = Mtu}};
  s.fill({0, lengths_around(Mtu).back() + 8});
  for (const std::uint32_t length : lengths_around(Mtu)) s.complete(s.read({8, length}));
  s.expect_working();
}

std::uint64_t result_of(ResponderScript& s, const ScriptPacket& atomic) {
  s.deliver(atomic);
  return s.expect_atomic_ack(atomic);
}

constexpr auto kResponderMessageCases = std::to_array<ConformanceCase>({
    {"responder.write-mtu-256", kOnOperations, kWriteRule, takes_writes<256>},
    {"responder.write-mtu-512", kOnOperations, kWriteRule, takes_writes<512>},
    {"responder.write-mtu-1024", kOnOperations, kWriteRule, takes_writes<1024>},
    {"responder.write-mtu-2048", kOnOperations, kWriteRule, takes_writes<2048>},
    {"responder.write-mtu-4096", kOnOperations, kWriteRule, takes_writes<4096>},
    {"responder.send-mtu-256", kOnOperations, kSendRule, takes_sends<256>},
    {"responder.send-mtu-512", kOnOperations, kSendRule, takes_sends<512>},
    {"responder.send-mtu-1024", kOnOperations, kSendRule, takes_sends<1024>},
    {"responder.send-mtu-2048", kOnOperations, kSendRule, takes_sends<2048>},
    {"responder.send-mtu-4096", kOnOperations, kSendRule, takes_sends<4096>},
    {"responder.read-mtu-256", kOnOperations, kReadRule, answers_reads<256>},
    {"responder.read-mtu-512", kOnOperations, kReadRule, answers_reads<512>},
    {"responder.read-mtu-1024", kOnOperations, kReadRule, answers_reads<1024>},
    {"responder.read-mtu-2048", kOnOperations, kReadRule, answers_reads<2048>},
    {"responder.read-mtu-4096", kOnOperations, kReadRule, answers_reads<4096>},

    {"responder.write-unaligned", kOnOperations, "A write may start at any byte.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, s.qp.mtu + 32});
       for (const std::uint32_t offset : {1U, 6U, 11U}) {
         s.complete(s.write({offset, s.qp.mtu + 7}));
         s.expect_memory();
       }
     }},
    {"responder.read-unaligned", kOnOperations, "A read may start at any byte.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, s.qp.mtu + 32});
       for (const std::uint32_t offset : {1U, 6U, 11U}) s.complete(s.read({offset, s.qp.mtu + 7}));
     }},
    {"responder.write-empty", kOnValidation,
     "A write of no bytes is acknowledged, whatever its key and address.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket write = s.write({}).front();
       write.reth = {.address = ~0ULL, .rkey = ~write.reth.rkey};
       s.complete(write);
       s.expect_working();
     }},
    {"responder.read-empty", kOnValidation, "A read of no bytes takes one PSN, whatever its key and address.",
     [](CaseRun& run) {
       ResponderScript s{run};
       ScriptPacket read = s.read({});
       read.reth = {.address = ~0ULL, .rkey = ~read.reth.rkey};
       s.complete(read);
       s.expect_working();
     }},
    {"responder.send-empty", kOnOperations, "A send of no bytes takes a receive.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint32_t id = s.post_receive({0, 64});
       s.complete(s.send(0));
       expect_receive(run, id, 0);
       s.expect_memory();
     }},
    {"responder.send-immediate", kOnOperations,
     "A send's immediate data goes into the completion, and not into memory.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint32_t length : {0U, 5U, s.qp.mtu + 5}) {
         const std::uint32_t id = s.post_receive({0, 2 * s.qp.mtu});
         s.complete(s.send(length, kTestImmediate + length));
         expect_receive(run, id, length, kTestImmediate + length);
         s.expect_memory();
       }
     }},
    {"responder.write-immediate", kOnOperations,
     "A write with immediate data takes one receive, and puts nothing into that receive's buffer.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint32_t length : {0U, 5U, s.qp.mtu + 5}) {
         const std::uint32_t id = s.post_receive({0, 64});
         s.complete(s.write({64, length}, kTestImmediate + length));
         expect_equal("a completion with the opcode", abi::CqeOpcode::kReceiveWriteWithImmediate,
                      expect_receive(run, id, length, kTestImmediate + length).opcode);
         s.expect_memory();
       }
     }},
    {"responder.write-takes-no-receive", kOnOperations,
     "A plain write takes no receive, and makes no completion.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint32_t id = s.post_receive({0, 64});
       s.complete(s.write({64, 20}));
       s.complete(s.send(12));
       expect_receive(run, id, 12);
     }},
    {"responder.send-invalidate", kOnOperations,
     "A send with invalidate ends the key that it names, and its completion reports that key.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint32_t key = run.host().bind_mw({64, 64});
       const std::uint32_t id = s.post_receive({0, 64});
       ScriptPacket send = s.send(8).front();
       send.set_operation(kSendOnlyInvalidate);
       send.ieth = {key};
       s.complete(send);
       const PeerCompletion completion = expect_receive(run, id, 8);
       ScriptPacket write = s.write({64, 8}).front();
       write.reth.rkey = key;
       s.inject(write);
       s.expect_nak(kAccessNak, write.bth.psn);
       if (!completion.flags.has(abi::CqeFlag::kInvalidate))
         throw CaseFailure{"IBV_WC_WITH_INV in the completion",
                           fmt::format("the flags {:#x}", completion.flags.bits())};
       expect_equal("the invalidated key", key, completion.immediate);
     }},
    {"responder.receive-order", kOnOrdering,
     "Sends take the receives in the order in which they were posted.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::array ids{s.post_receive({128, 64}), s.post_receive({0, 64}), s.post_receive({64, 64})};
       s.complete(joined({s.send(10), s.send(11), s.send(12)}));
       for (std::uint32_t length = 10; const std::uint32_t id : ids) expect_receive(run, id, length++);
       s.expect_memory();
     }},
    {"responder.completion-at-last-packet", kOnOrdering,
     "A receive completes only when its last packet has come.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const std::uint32_t id = s.post_receive({0, 2 * s.qp.mtu});
       const Packets send = s.send(s.qp.mtu + 1);
       s.deliver(send[0]);
       run.expect_no_completion();
       s.complete(send[1]);
       expect_receive(run, id, s.qp.mtu + 1);
     }},
    {"responder.fetch-add", kOnOperations,
     "A fetch-and-add returns the old word, and adds across all 64 bits.",
     [](CaseRun& run) {
       ResponderScript s{run};
       std::uint64_t word = result_of(s, s.fetch_add(8, 0));
       for (const std::uint64_t addend :
            {std::uint64_t{0xFFFF'FFFF}, ~word, ~std::uint64_t{}, std::uint64_t{0}}) {
         expect_equal("the old word", word, result_of(s, s.fetch_add(8, addend)));
         word += addend;
       }
       s.expect_memory();
     }},
    {"responder.compare-swap", kOnOperations,
     "A compare-and-swap returns the old word, and replaces it only if all 64 bits match.",
     [](CaseRun& run) {
       constexpr std::uint64_t kWord = 0x0102'0304'0506'0708;
       ResponderScript s{run};
       const std::uint64_t first = result_of(s, s.compare_swap(8, 0, 0));
       expect_equal("the old word", first, result_of(s, s.compare_swap(8, first, kWord)));
       for (const std::uint64_t compare : {kWord ^ 1U, kWord ^ (std::uint64_t{1} << 63U), kWord})
         expect_equal("the old word", kWord, result_of(s, s.compare_swap(8, compare, 77)));
       expect_equal("the old word", std::uint64_t{77}, result_of(s, s.compare_swap(8, 0, 0)));
     }},
    {"responder.ack-request", kOnResponses,
     "A packet with AckReq is acknowledged, also in the middle of a message.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (ScriptPacket packet : s.write({0, (2 * s.qp.mtu) + 1})) {
         packet.bth.ack_request = true;
         s.complete(packet);
       }
     }},
    {"responder.back-to-back", kOnResponses, "Requests that come without a pause are all executed, in order.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (std::uint32_t offset = 0; offset < 64; offset += 4) s.deliver(s.write({offset, 8}));
       s.expect_ack();
       s.expect_memory();
     }},
    {"responder.read-after-write", kOnOrdering, "A read sees the write that came just before it.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.deliver(s.write({0, s.qp.mtu + 8}));
       s.complete(s.read({s.qp.mtu, 8}));
     }},
    {"responder.ack-behind-read", kOnResponses,
     "The ACK for a later request waits behind the responses to a read.",
     [](CaseRun& run) {
       ResponderScript s{run};
       const ScriptPacket read = s.read({8, std::min(40 * s.qp.mtu, s.memory.size() - 8)});
       s.deliver(read);
       s.deliver(s.write({0, 8}));
       s.expect_read_response(read);
       s.expect_ack();
     }},
    {"responder.read-depth", kOnValidation, "As many reads as the QP has resources for may come at once.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.fill({0, (2 * s.qp.mtu) + s.qp.reads});
       Packets reads;
       for (std::uint32_t offset = 0; offset < s.qp.reads; ++offset)
         reads.push_back(s.read({offset, 2 * s.qp.mtu}));
       s.deliver(reads);
       for (const ScriptPacket& read : reads) s.expect_read_response(read);
       s.expect_working();
     }},
    {"responder.credits", kOnMsns,
     "An ACK offers no more receives than are posted, or says that they are not counted.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint32_t offset : {0U, 8U, 16U}) s.post_receive({offset, 8});
       s.deliver(s.send(8));
       // The credits count from the MSN in the same ACK.
       const wire::Aeth aeth = s.expect_ack();
       if (aeth.syndrome.credits() && *aeth.syndrome.credits() + aeth.msn > 3)
         throw CaseFailure{"credits for at most the 3 receives", describe(aeth)};
     }},
});

}  // namespace

CaseGroup responder_message_cases() { return kResponderMessageCases; }

}  // namespace rocemu::conformance
