// The peer's connection manager, as the passive and as the active side.
#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/cm_script.hpp"
#include "emulator/conformance/requester_script.hpp"
#include "emulator/conformance/responder_script.hpp"
#include "wire/ip_service.hpp"

namespace rocemu::conformance {
namespace {

using abi::CmEventType;
using wire::ConnectReject;
using wire::ConnectReply;
using wire::ConnectRequest;
using wire::DisconnectReply;
using wire::DisconnectRequest;
using wire::ReadyToUse;
using wire::RejectReason;

void expect_data_both_ways(CaseRun& run, const PeerQp& qp) {
  ResponderScript responder{qp, run};
  const std::uint32_t id = responder.post_receive({0, 64});
  responder.complete(responder.send(12));
  expect_receive(run, id, 12);
  RequesterScript requester{qp, run};
  requester.serve(requester.post(SendOpcode::kSend, qp.mtu + 1));
}

void expect_id(wire::CommId expected, wire::CommId seen) {
  expect_equal("the communication ID", static_cast<std::uint32_t>(expected),
               static_cast<std::uint32_t>(seen));
}

void expect_reason(RejectReason expected, const ConnectReject& reject) {
  expect_equal("a REJ with the reason", static_cast<unsigned>(expected),
               static_cast<unsigned>(reject.reason));
}

/// A port at which the peer is not listening, since it listens at the one beside it.
std::uint16_t unused_port(CmScript& s, abi::PortSpace port_space) { return s.host.listen(port_space) ^ 1U; }

/// Establishes a connection, and returns the DREQ with which the tester would end it.
DisconnectRequest establish_for_dreq(CmScript& s) {
  const ConnectRequest request = s.request_for_listener();
  const ConnectReply reply = s.establish(request);
  ++s.transaction;
  return {.sender = request.sender, .receiver = reply.sender, .receiver_qpn = reply.qpn};
}

/// Gives the REQ a timeout that lets the peer repeat its messages soon. Returns the longest that it may wait.
Time ask_for_quick_retries(const CaseRun& run, ConnectRequest& request, std::uint8_t retries) {
  request.max_cm_retries = retries;
  // A connection manager is software, whose timers count in milliseconds.
  const Time timeout = std::max<Time>(run.patience / 8, std::chrono::milliseconds{4});
  request.local_response_timeout = request.remote_response_timeout = timeout_exponent_for(timeout);
  return 4 * wire::ack_timeout(request.local_response_timeout);
}

Time retry_interval_of(const ConnectRequest& request) {
  const Time timeout = wire::ack_timeout(request.remote_response_timeout);
  if (request.max_cm_retries == 0 || timeout > std::chrono::seconds{20})
    throw CaseSkip{"the peer's REQ asks for no retries, or for more than 20 s before one"};
  return timeout;
}

constexpr auto kCmCases = std::to_array<ConformanceCase>({
    {"cm.accept", kOnCm,
     "A REQ that is accepted gets a REP with the QP's number, and an RTU establishes the connection.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       const ConnectReply reply = s.establish(request);
       expect_equal("a REP with the QP", s.peer_qpn, reply.qpn);
       if (reply.initiator_depth > request.responder_resources)
         throw CaseFailure{"an initiator depth within the REQ's responder resources, which are 1",
                           std::to_string(reply.initiator_depth)};
       s.expect_silence(run.quiet_time());
     }},
    {"cm.accept-data", kOnCm,
     "The passive side takes its MTU and its first PSN from the REQ, and expects the PSN of its REP.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       expect_data_both_ways(run, CmScript::passive_qp(request, s.establish(request)));
     }},
    {"cm.accept-private-data", kOnIpCm,
     "The private data after the IP header reaches the listener, and its answer is in the REP.",
     [](CaseRun& run) {
       CmScript s{run};
       ConnectRequest request = s.request_for_listener();
       const Payload question = run.fresh_data(request.private_data.size() - wire::IpServiceHeader::kSize);
       copy_bytes(question, MutableBytes{request.private_data}.last(question.size()));
       s.send(request);
       expect_private_data(question, s.expect_event(CmEventType::kConnectRequest).private_data);
       const Payload answer = run.fresh_data(ConnectReply{}.private_data.size());
       s.host.accept(answer);
       expect_private_data(answer, s.expect<ConnectReply>().private_data);
     }},
    {"cm.no-listener", kOnCm, "A REQ for a service that nobody offers gets a REJ with the reason 8.",
     [](CaseRun& run) {
       CmScript s{run};
       s.send(s.request(unused_port(s, abi::PortSpace::kTcp)));
       expect_reason(RejectReason::kNoSuchService, s.expect<ConnectReject>());
     }},
    {"cm.reject", kOnCm,
     "A REQ that the program refuses gets a REJ with the reason 28 and the program's private data.",
     [](CaseRun& run) {
       CmScript s{run};
       s.send(s.request_for_listener());
       s.expect_event(CmEventType::kConnectRequest);
       const Payload data = run.fresh_data(ConnectReject{}.private_data.size());
       s.host.reject(data);
       const auto reject = s.expect<ConnectReject>();
       expect_reason(RejectReason::kRefused, reject);
       expect_private_data(data, reject.private_data);
     }},
    {"cm.bad-qkey", kOnUd, "A MAD without the Q_Key of QP 1 is dropped.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       run.frames.send({s.transaction, request}, kPeerQkey);
       s.expect_no_event();
       s.establish(request);
     }},
    {"cm.req-repeated", kOnCm, "A REQ that comes again while the program decides is no second request.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       s.send(request);
       s.expect_event(CmEventType::kConnectRequest);
       s.send(request);
       s.expect_no_event();
       s.host.accept({});
       s.expect<ConnectReply>();
     }},
    {"cm.rep-lost", kOnCm,
     "If the REP is lost and the REQ comes again, the same REP follows, at once or on its timer.",
     [](CaseRun& run) {
       CmScript s{run};
       ConnectRequest request = s.request_for_listener();
       const Time longest = ask_for_quick_retries(run, request, 15);
       const ConnectReply reply = s.get_reply(request);
       s.send(request);
       const auto again = s.expect<ConnectReply>(longest);
       expect_id(reply.sender, again.sender);
       expect_equal("the same starting PSN,", reply.starting_psn, again.starting_psn);
       s.send(ReadyToUse{.sender = request.sender, .receiver = reply.sender});
       s.expect_event(CmEventType::kEstablished);
     }},
    {"cm.rtu-lost", kOnCm,
     "A REP that gets no RTU is sent again as often as the REQ allows, and then the attempt fails.",
     [](CaseRun& run) {
       CmScript s{run};
       ConnectRequest request = s.request_for_listener();
       const Time longest = ask_for_quick_retries(run, request, 2);
       const ConnectReply reply = s.get_reply(request);
       for (int retry = 0; retry < 2; ++retry)
         expect_id(reply.sender, s.expect<ConnectReply>(longest).sender);
       const std::optional<wire::Mad> after = s.next_message(run.now() + longest);
       if (after && !std::holds_alternative<ConnectReject>(after->message))
         throw CaseFailure{"a REJ or nothing after the last retry", fmt::format("a {}", after->name())};
       s.expect_event(CmEventType::kUnreachable);
     }},
    {"cm.data-before-rtu", kOnCm,
     "The passive side's QP receives from the REP on, since data can overtake the RTU.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       ResponderScript responder{CmScript::passive_qp(request, s.get_reply(request)), run};
       responder.complete(responder.write({0, 8}));
       responder.expect_memory();
     }},
    {"cm.rtu-repeated", kOnCm, "An RTU that comes again changes nothing.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       const ConnectReply reply = s.establish(request);
       s.send(ReadyToUse{.sender = request.sender, .receiver = reply.sender});
       s.expect_no_event();
       expect_data_both_ways(run, CmScript::passive_qp(request, reply));
     }},
    {"cm.rep-rejected", kOnCm, "A REJ that answers the REP ends the attempt.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.request_for_listener();
       s.send(ConnectReject{.sender = request.sender,
                            .receiver = s.get_reply(request).sender,
                            .subject = wire::CmSubject::kReply,
                            .reason = RejectReason::kRefused});
       s.expect_event(CmEventType::kRejected);
     }},
    {"cm.stale-connection", kOnCm,
     "A new REQ from a QP that is still connected gets a REJ with the reason 10.",
     [](CaseRun& run) {
       CmScript s{run};
       ConnectRequest request = s.request_for_listener();
       s.establish(request);
       request.sender = run.frames.names.second_comm_id;
       s.send(request);
       // A DREQ for the old connection may come first.
       std::optional<wire::Mad> answer = s.next_message(run.answer_deadline());
       if (answer && std::holds_alternative<DisconnectRequest>(answer->message))
         answer = s.next_message(run.answer_deadline());
       const auto* reject = answer ? std::get_if<ConnectReject>(&answer->message) : nullptr;
       if (reject == nullptr)
         throw CaseFailure{"a REJ", answer ? fmt::format("a {}", answer->name()) : "nothing"};
       expect_reason(RejectReason::kStaleConnection, *reject);
     }},
    {"cm.dreq", kOnCm, "A DREQ ends the connection, and gets a DREP.",
     [](CaseRun& run) {
       CmScript s{run};
       const DisconnectRequest request = establish_for_dreq(s);
       s.send(request);
       s.expect_event(CmEventType::kDisconnected);
       s.host.disconnect();
       expect_id(request.receiver, s.expect<DisconnectReply>().sender);
     }},
    {"cm.drep-lost", kOnCm, "If the DREP is lost and the DREQ comes again, it gets another.",
     [](CaseRun& run) {
       CmScript s{run};
       const DisconnectRequest request = establish_for_dreq(s);
       s.send(request);
       s.expect_event(CmEventType::kDisconnected);
       s.host.disconnect();
       s.expect<DisconnectReply>();
       s.send(request);
       s.expect<DisconnectReply>();
     }},
    {"cm.dreq-wrong-qp", kOnCm, "A DREQ that names another QP than the connection's does not end it.",
     [](CaseRun& run) {
       CmScript s{run};
       DisconnectRequest request = establish_for_dreq(s);
       request.receiver_qpn = wire::Qpn{raw(request.receiver_qpn) ^ 0x80'0000U};
       s.send(request);
       s.expect_no_event();
     }},
    {"cm.disconnect", kOnCm, "The peer's DREQ names the tester's QP, and a DREP ends the connection.",
     [](CaseRun& run) {
       CmScript s{run};
       const DisconnectRequest ours = establish_for_dreq(s);
       s.host.disconnect();
       const auto theirs = s.expect<DisconnectRequest>();
       expect_id(ours.receiver, theirs.sender);
       expect_equal("a DREQ for the QP", run.frames.names.qpn, theirs.receiver_qpn);
       s.send(DisconnectReply{.sender = ours.sender, .receiver = ours.receiver});
       s.expect_event(CmEventType::kDisconnected);
     }},
    {"cm.dreq-lost", kOnCm, "A DREQ that gets no DREP is sent again.",
     [](CaseRun& run) {
       CmScript s{run};
       ConnectRequest request = s.request_for_listener();
       const Time longest = ask_for_quick_retries(run, request, 15);
       s.establish(request);
       s.passes_over_replies = true;  // The short timeout may have brought the REP again.
       s.host.disconnect();
       const wire::CommId sender = s.expect<DisconnectRequest>().sender;
       expect_id(sender, s.expect<DisconnectRequest>(longest).sender);
     }},
    {"cm.connect", kOnIpCm,
     "A REQ has the port in its service ID, the addresses in its path and its IP header, and the QP's "
     "number.",
     [](CaseRun& run) {
       CmScript s{run};
       const Payload data =
           run.fresh_data(ConnectRequest{}.private_data.size() - wire::IpServiceHeader::kSize);
       const ConnectRequest request = s.get_request(data);
       const wire::Route route = run.port.route();
       const wire::IpService service{static_cast<std::uint16_t>(abi::PortSpace::kTcp), run.frames.names.port};
       expect_equal("the service ID", service.id(), request.service_id);
       expect_equal("a REQ with the QP", s.peer_qpn, request.qpn);
       expect_equal("the transport type", 0U, static_cast<unsigned>(request.transport));
       if (!wire::is_default_partition(request.pkey))
         expect_equal("the P_Key", wire::kDefaultPkey, request.pkey);
       expect_equal("the local GID", route.destination, request.path.local);
       expect_equal("the remote GID", route.source, request.path.remote);
       const wire::IpServiceHeader header =
           wire::IpServiceHeader::parse(request.private_data).value_or(wire::IpServiceHeader{});
       expect_equal("an IP header with the source", route.destination, header.source);
       expect_equal("an IP header with the destination", route.source, header.destination);
       expect_private_data(data, Bytes{request.private_data}.last(data.size()));
     }},
    {"cm.connect-data", kOnCm,
     "The active side answers a REP with an RTU, and takes its first PSN from the REP.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.get_request();
       ConnectReply reply = s.reply_to(request);
       const Payload data = run.fresh_data(reply.private_data.size());
       copy_bytes(data, reply.private_data);
       s.send(reply);
       expect_private_data(data, s.expect_event(CmEventType::kEstablished).private_data);
       expect_id(request.sender, s.expect<ReadyToUse>().sender);
       expect_data_both_ways(run, CmScript::active_qp(request, reply));
     }},
    {"cm.rep-repeated", kOnCm, "If the RTU is lost and the REP comes again, it gets another RTU.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectReply reply = s.reply_to(s.get_request());
       s.send(reply);
       s.expect_event(CmEventType::kEstablished);
       s.expect<ReadyToUse>();
       s.send(reply);
       s.expect<ReadyToUse>();
       s.expect_no_event();
     }},
    {"cm.req-lost", kOnCm, "A REQ that gets no answer is sent again, after the timeout that it names.",
     [](CaseRun& run) {
       CmScript s{run};
       const Time start = run.now();
       const ConnectRequest request = s.get_request();
       const Time timeout = retry_interval_of(request);
       expect_id(request.sender, s.expect<ConnectRequest>(2 * timeout).sender);
       // Linux rounds its timeouts down a little.
       if (run.now() - start < timeout / 2)
         throw CaseFailure{"a wait of about " + in_microseconds(timeout),
                           "the REQ again within " + in_microseconds(run.now() - start)};
     }},
    {"cm.mra-delays-retry", kOnCm, "After an MRA, a REQ is not sent again at its usual time.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectRequest request = s.get_request();
       const Time timeout = retry_interval_of(request);
       s.send(
           wire::Mra{.sender = run.frames.names.comm_id, .receiver = request.sender, .service_timeout = 24});
       s.expect_silence(timeout + (timeout / 8));
     }},
    {"cm.mra", kOnCm, "After an MRA, the REP still establishes the connection.",
     [](CaseRun& run) {
       CmScript s{run};
       const ConnectReply reply = s.reply_to(s.get_request());
       s.send(wire::Mra{.sender = reply.sender, .receiver = reply.receiver, .service_timeout = 24});
       s.expect_no_event();
       s.send(reply);
       s.expect_event(CmEventType::kEstablished);
       s.expect<ReadyToUse>();
     }},
    {"cm.req-rejected", kOnCm, "A REJ ends the attempt, and its reason and private data reach the program.",
     [](CaseRun& run) {
       CmScript s{run};
       ConnectReject reject{.receiver = s.get_request().sender, .reason = RejectReason::kRefused};
       const Payload data = run.fresh_data(reject.private_data.size());
       copy_bytes(data, reject.private_data);
       s.send(reject);
       const PeerCmEvent event = s.expect_event(CmEventType::kRejected);
       expect_equal("the reason", static_cast<int>(RejectReason::kRefused), event.status);
       expect_private_data(data, event.private_data);
     }},
    {"cm.sidr", kOnSidr, "A SIDR_REQ that is accepted gets a SIDR_REP with the number of the UD QP.",
     [](CaseRun& run) {
       CmScript s{run};
       const wire::SidrRequest request = s.sidr_request(s.host.listen(abi::PortSpace::kUdp));
       s.send(request);
       s.expect_event(CmEventType::kConnectRequest);
       const wire::Qpn qpn = s.host.accept({});
       const auto reply = s.expect<wire::SidrReply>();
       expect_equal("the status", 0U, static_cast<unsigned>(reply.status));
       expect_equal("the QP", qpn, reply.qpn);
       expect_equal("the service ID", request.service_id, reply.service_id);
     }},
    {"cm.sidr-no-listener", kOnSidr,
     "A SIDR_REQ for a service that nobody offers gets a SIDR_REP with the status 1.",
     [](CaseRun& run) {
       CmScript s{run};
       s.send(s.sidr_request(unused_port(s, abi::PortSpace::kUdp)));
       expect_equal("the status", 1U, static_cast<unsigned>(s.expect<wire::SidrReply>().status));
     }},
});

}  // namespace

CaseGroup cm_cases() { return kCmCases; }

}  // namespace rocemu::conformance
