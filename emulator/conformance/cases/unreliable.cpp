// UC and UD, which answer nothing and must get over every loss.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/requester_script.hpp"
#include "emulator/conformance/responder_script.hpp"

namespace rocemu::conformance {
namespace {

constexpr PeerQpSettings kUcQp{.type = abi::QpType::kUc};
constexpr std::string_view kLossRule =
    "A send that has lost a packet is dropped, and the next one arrives in the same receive.";

template <std::ptrdiff_t Lost>
void drops_damaged_send(CaseRun& run) {
  ResponderScript s{run, kUcQp};
  const PeerRange buffer{0, 3 * s.qp.mtu};
  const std::uint32_t id = s.post_receive(buffer);
  Packets damaged = s.send((2 * s.qp.mtu) + 9);
  damaged.erase(damaged.begin() + Lost);
  s.inject(damaged);
  s.memory.forget(buffer);
  s.deliver(s.send(s.qp.mtu + 2));
  expect_receive(run, id, s.qp.mtu + 2);
  s.expect_memory();
  s.expect_silence();
}

/// A write that arrives shows that the packets before it have been dealt with.
void expect_uc_working(ResponderScript& s) {
  s.deliver(s.write({0, 8}));
  s.expect_memory();
  s.expect_silence();
}

/// The tester as the other end of a UD QP.
class DatagramScript {
 public:
  explicit DatagramScript(CaseRun& run) : qp{run.create_qp({.type = abi::QpType::kUd})}, run_{run} {}

  ScriptPacket datagram(std::uint32_t length) {
    ScriptPacket packet{{wire::Service::kUd, kSendOnly}, qp.qpn, Psn{500}};
    packet.deth = {.qkey = kPeerQkey, .source_qp = qp.tester_qpn};
    packet.payload = run_.fresh_data(length);
    return packet;
  }

  /// Sends the packets. The last must be the first to arrive.
  PeerCompletion expect_last_received(const Packets& packets) {
    const ScriptPacket& last = packets.back();
    const std::uint32_t id = run_.post_receive({0, std::uint32_t{wire::kGrhSize} + qp.mtu});
    for (const ScriptPacket& packet : packets) run_.frames.send(packet);
    const bool has_immediate = last.bth.opcode.has(wire::Extension::kImmediate);
    const PeerCompletion completion =
        expect_receive(run_, id, static_cast<std::uint32_t>(wire::kGrhSize + last.payload.size()),
                       has_immediate ? std::optional{last.immediate.value} : std::nullopt);
    run_.expect_in_memory(wire::kGrhSize, last.payload);
    return completion;
  }

  void expect_dropped(void (*alter)(ScriptPacket&)) {
    ScriptPacket bad = datagram(5);
    alter(bad);
    expect_last_received({bad, datagram(6)});
    expect_no_answer();
  }

  void expect_no_answer() {
    if (const auto answer =
            run_.frames.receive(FrameExchange::Lane::kResponses, run_.now() + run_.quiet_time()))
      throw CaseFailure{"no answer to a datagram", describe(*answer)};
  }

  /// Has the peer send a datagram with that Q_Key in its work request.
  void expect_sent(SendOpcode opcode, std::uint32_t length, std::uint32_t qkey, std::uint32_t qkey_on_wire) {
    ScriptPacket expected = datagram(length);
    expected.deth = {.qkey = qkey_on_wire, .source_qp = qp.qpn};
    expected.immediate = {kTestImmediate};
    if (opcode == SendOpcode::kSendWithImmediate) expected.set_operation(kSendOnlyImmediate);
    run_.host().store(0, expected.payload);
    const std::uint32_t id =
        run_.post_send({.opcode = opcode, .range = {0, length}, .immediate = kTestImmediate, .qkey = qkey});
    const ScriptPacket seen =
        run_.expect_packet(FrameExchange::Lane::kRequests, "a datagram", run_.answer_deadline());
    expected.bth.psn = seen.bth.psn;  // No receiver looks at it.
    expect_same(expected, seen);
    run_.expect_completion(id);
  }

  PeerQp qp;

 private:
  CaseRun& run_;
};

constexpr auto kUnreliableCases = std::to_array<ConformanceCase>({
    {"uc.receive", kOnUc, "Sends and writes are executed across the PSN wrap, and never acknowledged.",
     [](CaseRun& run) {
       ResponderScript s{run, {.type = abi::QpType::kUc, .psn = kNearWrap}};
       const std::uint32_t id = s.post_receive({64, 3 * s.qp.mtu});
       Packets send = s.send((2 * s.qp.mtu) + 3, kTestImmediate);
       send.back().bth.ack_request = true;
       s.deliver(send);
       expect_receive(run, id, (2 * s.qp.mtu) + 3, kTestImmediate);
       expect_uc_working(s);
     }},
    {"uc.first-lost", kOnUc, kLossRule, drops_damaged_send<0>},
    {"uc.middle-lost", kOnUc, kLossRule, drops_damaged_send<1>},
    {"uc.last-lost", kOnUc, kLossRule, drops_damaged_send<2>},
    {"uc.message-lost", kOnUc, "A message that starts at any PSN is executed.",
     [](CaseRun& run) {
       ResponderScript s{run, kUcQp};
       s.write({64, 3 * s.qp.mtu});
       expect_uc_working(s);
     }},
    {"uc.write-middle-lost", kOnUc,
     "After a gap in a write, the rest of it is not placed, and it makes no completion.",
     [](CaseRun& run) {
       ResponderScript s{run, kUcQp};
       s.post_receive({});
       const Packets write = s.write({64, (2 * s.qp.mtu) + 9}, kTestImmediate);
       s.inject(Packets{write[0], write[2]});
       s.memory.forget({64, s.qp.mtu});
       expect_uc_working(s);
       run.expect_no_completion();
     }},
    {"uc.bad-key", kOnUc, "A write with a bad key is dropped, and the QP goes on.",
     [](CaseRun& run) {
       ResponderScript s{run, kUcQp};
       ScriptPacket write = s.write({64, 8}).front();
       write.reth.rkey ^= 1U;
       s.inject(write);
       expect_uc_working(s);
     }},
    {"uc.no-receive", kOnUc, "A send with no receive is dropped without an RNR NAK, and the QP goes on.",
     [](CaseRun& run) {
       ResponderScript s{run, kUcQp};
       s.inject(s.send(8));
       expect_uc_working(s);
     }},
    {"uc.read", kOnUc, "UC has no reads, so a read request is dropped, and the QP goes on.",
     [](CaseRun& run) {
       ResponderScript s{run, kUcQp};
       ScriptPacket read = s.read({0, 8});
       read.bth.opcode = {wire::Service::kRc, kReadRequest};
       s.inject(read);
       expect_uc_working(s);
     }},
    {"uc.send", kOnUc, "A message is cut as on RC, completes with no ACK, and is never sent again.",
     [](CaseRun& run) {
       RequesterScript s{run, {.type = abi::QpType::kUc, .psn = kNearWrap}};
       for (const SendOpcode opcode : {SendOpcode::kSend, SendOpcode::kWriteWithImmediate})
         s.serve(s.post(opcode, (2 * s.qp.mtu) + 3));
       s.expect_silence();
     }},
    {"ud.receive", kOnUd,
     "A datagram arrives behind 40 bytes for the GRH, and its completion names the sender's QP.",
     [](CaseRun& run) {
       DatagramScript s{run};
       for (const std::uint32_t length : {0U, 1U, 7U, s.qp.mtu}) {
         const PeerCompletion completion = s.expect_last_received({s.datagram(length)});
         expect_equal("the source QP", s.qp.tester_qpn, completion.source_qpn);
         expect_equal("the flag for the GRH to be", true, completion.flags.has(abi::CqeFlag::kGrh));
       }
       s.expect_no_answer();
     }},
    {"ud.receive-immediate", kOnUd, "A datagram's immediate data goes into the completion.",
     [](CaseRun& run) {
       DatagramScript s{run};
       ScriptPacket packet = s.datagram(5);
       packet.set_operation(kSendOnlyImmediate);
       packet.immediate = {kTestImmediate};
       s.expect_last_received({packet});
     }},
    {"ud.ip-header", kOnRoce, "The 40 bytes before a datagram end with its IP header.",
     [](CaseRun& run) {
       DatagramScript s{run};
       s.expect_last_received({s.datagram(5)});
       const wire::Route route = run.port.route();
       const auto size = static_cast<std::uint32_t>(route.source.bytes().size());
       run.expect_in_memory(std::uint32_t{wire::kGrhSize} - (2 * size), route.source.bytes());
       run.expect_in_memory(std::uint32_t{wire::kGrhSize} - size, route.destination.bytes());
     }},
    {"ud.any-psn", kOnUd, "Datagrams arrive whatever their PSNs, also after a loss and as duplicates.",
     [](CaseRun& run) {
       DatagramScript s{run};
       for (const std::uint32_t psn : {9000U, 9002U, 3U, 3U}) {
         ScriptPacket packet = s.datagram(5);
         packet.bth.psn = Psn{psn};
         s.expect_last_received({packet});
       }
     }},
    {"ud.bad-qkey", kOnUd, "A datagram with the wrong Q_Key is dropped, and takes no receive.",
     [](CaseRun& run) {
       DatagramScript{run}.expect_dropped([](ScriptPacket& packet) { packet.deth.qkey ^= 0x10000U; });
     }},
    {"ud.bad-pkey", kOnPartitions, "A datagram of another partition is dropped, and takes no receive.",
     [](CaseRun& run) {
       DatagramScript{run}.expect_dropped([](ScriptPacket& packet) { packet.bth.pkey = 0x9234; });
     }},
    {"ud.bad-icrc", kOnRoce, "A datagram with a wrong ICRC is dropped, and takes no receive.",
     [](CaseRun& run) {
       DatagramScript{run}.expect_dropped(
           [](ScriptPacket& packet) { packet.change = FrameChange::kBadIcrc; });
     }},
    {"ud.no-receive", kOnUd, "A datagram with no receive gets no answer, and the QP goes on.",
     [](CaseRun& run) {
       DatagramScript s{run};
       const ScriptPacket packet = s.datagram(5);
       run.frames.send(packet);
       s.expect_no_answer();
       s.expect_last_received({packet});
     }},
    {"ud.too-long", kOnUd,
     "A datagram that overflows its receive is not delivered, and writes nothing beyond it.",
     [](CaseRun& run) {
       constexpr std::uint32_t kRoom = wire::kGrhSize + 8;
       DatagramScript s{run};
       const Payload before = run.fresh_data(16);
       run.host().store(kRoom, before);
       const std::uint32_t id = run.post_receive({0, kRoom});
       for (const std::uint32_t length : {16U, 8U}) run.frames.send(s.datagram(length));
       const PeerCompletion completion = run.next_completion(id);
       if (completion.status == WcStatus::kSuccess) {
         expect_equal("a completion with the length", kRoom, completion.length);
         run.note("it drops a datagram that is too long, where hardware fails the receive");
       }
       run.expect_in_memory(kRoom, before);
     }},
    {"ud.send", kOnUd,
     "A datagram is one packet, with the work request's Q_Key and the sender's QP in its DETH.",
     [](CaseRun& run) {
       DatagramScript s{run};
       for (const std::uint32_t length : {0U, 5U, s.qp.mtu})
         s.expect_sent(SendOpcode::kSend, length, 0x0102'0304, 0x0102'0304);
       s.expect_sent(SendOpcode::kSendWithImmediate, 6, 5, 5);
     }},
    {"ud.controlled-qkey", kOnUd, "A Q_Key with its top bit set in a work request stands for the QP's own.",
     [](CaseRun& run) { DatagramScript{run}.expect_sent(SendOpcode::kSend, 8, 0x8000'0005, kPeerQkey); }},
});

}  // namespace

CaseGroup unreliable_cases() { return kUnreliableCases; }

}  // namespace rocemu::conformance
