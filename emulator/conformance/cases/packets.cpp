// What a port checks before a packet reaches its QP, what it must not check, and congestion notification.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/requester_script.hpp"
#include "emulator/conformance/responder_script.hpp"
#include "wire/congestion.hpp"

namespace rocemu::conformance {
namespace {

using Alteration = void (*)(ScriptPacket&);

void expect_dropped(CaseRun& run, Alteration alter) {
  ResponderScript s{run};
  s.fill({0, 32});
  ScriptPacket write = s.write({16, 8}).front();
  alter(write);
  s.inject(write);
  s.expect_silence();
  s.expect_working();
  s.expect_memory();
}

void expect_accepted(CaseRun& run, Alteration alter) {
  ResponderScript s{run};
  s.fill({0, 32});
  ScriptPacket request = s.any_request();
  alter(request);
  s.complete(request);
  s.expect_memory();
}

ScriptPacket cnp_for(const PeerQp& qp) {
  ScriptPacket cnp{wire::kCnp, qp.qpn, {}};
  cnp.bth.becn = true;
  cnp.payload.resize(wire::kCnpSize);
  cnp.traffic_class = wire::kCnpTrafficClass;
  return cnp;
}

constexpr auto kPacketCases = std::to_array<ConformanceCase>({
    {"packet.bad-icrc", kOnRoce, "A packet with a wrong ICRC is dropped without an answer.",
     [](CaseRun& run) {
       expect_dropped(run, [](ScriptPacket& packet) { packet.change = FrameChange::kBadIcrc; });
     }},
    {"packet.damaged-payload", kOnRoce, "The ICRC covers the payload up to its last byte.",
     [](CaseRun& run) {
       expect_dropped(run, [](ScriptPacket& packet) { packet.change = FrameChange::kFlippedPayloadBit; });
     }},
    {"packet.bad-icrc-in-response", kOnRoce, "An ACK with a wrong ICRC completes nothing.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const PostedRequest write = s.post(SendOpcode::kWrite, 8);
       s.expect(write.requests);
       ScriptPacket ack = s.acknowledgement(write.last_psn());
       ack.change = FrameChange::kBadIcrc;
       s.inject(ack);
       run.expect_no_completion();
       s.answer(write);
       s.expect_done(write);
     }},
    {"packet.variant-fields", kOnRoce, "The ICRC leaves out the traffic class, the hop limit, FECN and BECN.",
     [](CaseRun& run) {
       expect_accepted(run, [](ScriptPacket& packet) {
         packet.traffic_class = 0x68 | wire::kEcnCapable;
         packet.hop_limit = 17;
         packet.bth.becn = true;
       });
     }},
    {"packet.source-port", kOnRoce, "The UDP source port may be anything, and may change.",
     [](CaseRun& run) { expect_accepted(run, [](ScriptPacket& packet) { packet.source_port = 1234; }); }},
    {"packet.ethernet-trailer", kOnRoce,
     "The IP length says where the ICRC is, and the frame's length does not.",
     [](CaseRun& run) {
       expect_accepted(run, [](ScriptPacket& packet) { packet.change = FrameChange::kTrailer; });
     }},
    {"packet.transport-version", kOnHeaders,
     "A packet of another transport version than 0 is dropped without an answer.",
     [](CaseRun& run) {
       expect_dropped(run, [](ScriptPacket& packet) { packet.change = FrameChange::kOtherVersion; });
     }},
    {"packet.other-qp", kOnHeaders, "All 24 bits of the destination QP count.",
     [](CaseRun& run) {
       expect_dropped(run, [](ScriptPacket& packet) {
         packet.bth.dest_qp = wire::Qpn{raw(packet.bth.dest_qp) ^ 0x80'0000U};
       });
     }},
    {"packet.other-transport", kOnHeaders, "A UC packet for an RC QP is dropped without an answer.",
     [](CaseRun& run) {
       expect_dropped(run,
                      [](ScriptPacket& packet) { packet.bth.opcode = {wire::Service::kUc, kWriteOnly}; });
     }},
    {"packet.before-rtr", kOnHeaders, "A QP in the INIT state executes nothing, and answers nothing.",
     [](CaseRun& run) {
       ResponderScript s{run, {.state = abi::QpState::kInit, .psn = Psn{}}};
       s.inject(s.write({0, 8}));
       s.expect_silence();
       s.expect_memory();
       // Silence counts only from a peer that is there.
       ResponderScript{run}.expect_working();
     }},
    {"packet.in-rtr", kOnHeaders, "A QP in the RTR state is a full responder.",
     [](CaseRun& run) {
       ResponderScript s{run, {.state = abi::QpState::kReadyToReceive}};
       s.complete(s.write({0, 8}));
       s.complete(s.read({0, 8}));
     }},
    {"packet.bad-pkey", kOnPartitions, "A packet of another partition is dropped without an answer.",
     [](CaseRun& run) { expect_dropped(run, [](ScriptPacket& packet) { packet.bth.pkey = 0x9234; }); }},
    {"packet.invalid-pkey", kOnPartitions, "The P_Key 0 matches no partition.",
     [](CaseRun& run) { expect_dropped(run, [](ScriptPacket& packet) { packet.bth.pkey = 0; }); }},
    {"packet.limited-pkey", kOnPartitions,
     "A full member of a partition accepts the packets of a limited member.",
     [](CaseRun& run) { expect_accepted(run, [](ScriptPacket& packet) { packet.bth.pkey = 0x7FFF; }); }},
    {"cnp.for-marked-packets", kOnCongestion,
     "A packet with a congestion mark is executed as usual. A CNP that answers it has 16 bytes of zeros.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (int count = 0; count < 3; ++count) {
         ScriptPacket request = s.any_request();
         request.traffic_class = wire::kEcnCongested;
         s.complete(request);
       }
       const std::optional<ScriptPacket> cnp =
           run.frames.receive(FrameExchange::Lane::kCnps, run.now() + run.quiet_time());
       if (!cnp) return run.note("it sends no CNP, which is right if its congestion management is off");
       expect_same(cnp_for(s.qp), *cnp);
     }},
    {"cnp.not-for-unmarked-packets", kOnCongestion, "A packet that is only ECN-capable draws no CNP.",
     [](CaseRun& run) {
       ResponderScript s{run};
       for (const std::uint8_t codepoint : {std::uint8_t{1}, wire::kEcnCapable}) {
         ScriptPacket request = s.any_request();
         request.traffic_class = codepoint;
         s.complete(request);
       }
       if (const auto cnp = run.frames.receive(FrameExchange::Lane::kCnps, run.now() + run.quiet_time()))
         throw CaseFailure{"no CNP", describe(*cnp)};
     }},
    {"cnp.at-responder", kOnCongestion, "A CNP is not acknowledged, and uses up no PSN.",
     [](CaseRun& run) {
       ResponderScript s{run};
       s.inject(cnp_for(s.qp));
       s.expect_silence();
       s.expect_working();
     }},
    {"cnp.at-requester", kOnCongestion,
     "A CNP is no ACK and no NAK. It may slow a requester, and does not stop it.",
     [](CaseRun& run) {
       RequesterScript s{run, {.psn = Psn{}}};
       const PostedRequest write = s.post(SendOpcode::kWrite, 8);
       s.expect(write.requests);
       s.inject(cnp_for(s.qp));
       run.expect_no_completion();
       s.answer(write);
       s.expect_done(write);
       s.serve(s.post(SendOpcode::kWrite, 2 * s.qp.mtu));
     }},
});

}  // namespace

CaseGroup packet_cases() { return kPacketCases; }

}  // namespace rocemu::conformance
