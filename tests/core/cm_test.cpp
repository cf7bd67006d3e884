// The connection manager, message by message.
#include "emulator/abi/errno_error.hpp"
#include "tests/core/cm_script.hpp"

namespace rocemu::test {
namespace {

using wire::ConnectReject;
using wire::ConnectReply;
using wire::ConnectRequest;
using wire::DisconnectReply;
using wire::DisconnectRequest;
using wire::Mra;
using wire::ReadyToUse;

TEST_CASE("The active side sets its QP up from the REP, and repeats its RTU for a duplicate") {
  CmScript s;
  rdmacm::Id& id = s.send_req();
  const auto request = s.expect<ConnectRequest>();
  const std::uint64_t transaction = s.last_transaction;
  const ConnectReply reply{.sender = kPeerId,
                           .receiver = request.sender,
                           .qpn = kPeerQpn,
                           .starting_psn = wire::Psn{900},
                           .responder_resources = 3,
                           .initiator_depth = 9,
                           .rnr_retry = 2};
  s.inject(reply, transaction);
  s.expect_event(CmEventType::kConnectResponse);
  s.inject(reply, transaction);
  CHECK(s.expect<Mra>().subject == wire::CmSubject::kReply);

  s.user.bring_up(id, s.qp);
  const abi::QpAttributes qp = s.host.context.serve(abi::QueryQp{s.qp.handle});
  CHECK(std::tuple{qp.send_psn, qp.receive_psn, qp.remote_qpn, qp.path.flow_label} ==
        std::tuple{900, request.starting_psn.raw(), raw(kPeerQpn), request.path.flow_label});
  CHECK(std::tuple{qp.initiator_depth, qp.responder_resources, qp.rnr_retry, qp.retry_count, qp.timeout} ==
        std::tuple{3, 9, 2, 6, 17});

  id.serve(abi::Accept{});
  CHECK(s.expect<ReadyToUse>().receiver == kPeerId);
  CHECK(s.last_transaction == transaction);
  s.inject(reply, transaction);
  s.expect<ReadyToUse>();
  s.expect_silence(1h);
}

TEST_CASE("The passive side sets its QP up from the REQ, within what the device can do") {
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  s.user.bring_up(id, s.qp);
  const ConnectReply reply = s.accept(id);
  const abi::QpAttributes qp = s.host.context.serve(abi::QueryQp{s.qp.handle});
  CHECK(std::tuple{qp.send_psn, qp.receive_psn, qp.path_mtu} ==
        std::tuple{500, reply.starting_psn.raw(), 1024});
  CHECK(std::tuple{qp.initiator_depth, qp.responder_resources, qp.rnr_retry, qp.retry_count} ==
        std::tuple{2, 128, 4, 5});
  CHECK(s.last_transaction == 1);
}

TEST_CASE("A REQ that is never answered is sent 16 times, and then the peer is unreachable") {
  CmScript s;
  const bool is_sidr = GENERATE(false, true);
  s.send_req(is_sidr ? abi::PortSpace::kUdp : abi::PortSpace::kTcp);
  for (int sent = 0; sent < 16; ++sent) {
    is_sidr ? void(s.expect<wire::SidrRequest>()) : void(s.expect<ConnectRequest>());
    s.expect_silence(kRetryInterval - 1ns);
    s.advance(1ns);
  }
  s.expect_event(CmEventType::kUnreachable, -ETIMEDOUT);
  if (!is_sidr) CHECK(s.expect<ConnectReject>().reason == RejectReason::kTimeout);
  s.expect_silence(1h);
  CHECK(std::pair{s.count(Counter::kCmRetries), s.count(Counter::kCmTimeouts)} == std::pair{15UL, 1UL});
}

TEST_CASE("An MRA puts the next retry off, but more of them do not put it off for ever") {
  CmScript s;
  s.send_req();
  const Mra ack{.sender = kPeerId, .receiver = s.expect<ConnectRequest>().sender, .service_timeout = 24};
  s.inject(ack);
  s.expect_silence(16 * kRetryInterval);
  s.inject(ack);
  s.advance(kRetryInterval);
  s.expect<ConnectRequest>();
}

TEST_CASE("A duplicate REQ gets an MRA, then the same response, and never makes a second id") {
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  s.inject(CmScript::request());
  CHECK(s.expect<Mra>().service_timeout == 24);
  SECTION("accepted") {
    const CommId ours = s.accept(id).sender;
    s.inject(CmScript::request());
    CHECK(s.expect<ConnectReply>().sender == ours);
  }
  SECTION("rejected") {
    s.user.channel.destroy_id(id);
    s.inject(CmScript::request());
    for (int sent = 0; sent < 2; ++sent) CHECK(s.expect<ConnectReject>().reason == RejectReason::kRefused);
  }
  s.expect_silence();
  CHECK(s.count(Counter::kCmDuplicates) == 2);
}

TEST_CASE("Data that overtakes a lost RTU raises the event and completes the connection") {
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  s.user.bring_up(id, s.qp, GENERATE(QpState::kReadyToReceive, QpState::kReadyToSend));
  const ConnectReply reply = s.accept(id);
  s.inject_packet(
      CmScript::peer_route(),
      {.bth = {.opcode = {wire::Service::kRc, kWriteOnly}, .dest_qp = s.qp.qpn, .psn = reply.starting_psn}});
  CHECK(s.host.events == std::deque{abi::Event{EventType::kCommunicationEstablished, s.qp.handle}});
  s.expect_event(CmEventType::kEstablished);
  s.inject(ReadyToUse{.sender = kPeerId, .receiver = reply.sender});
  s.expect_silence(1h);
}

TEST_CASE("A new REQ from a QP that is still connected is stale, and ends the old connection") {
  CmScript s;
  const CommId ours = s.establish(s.receive_req());
  s.inject(CmScript::request(CommId{5}));
  CHECK(s.expect<DisconnectRequest>().sender == ours);
  CHECK(s.expect<ConnectReject>().reason == RejectReason::kStaleConnection);
  s.inject(DisconnectReply{.sender = kPeerId, .receiver = ours});
  s.expect_event(CmEventType::kDisconnected);

  s.inject(CmScript::request());
  s.expect_silence(kTimeWait - 1ns);
  s.inject(CmScript::request(CommId{6}));
  s.expect_event(CmEventType::kConnectRequest);
  s.advance(1ns);
  s.expect_event(CmEventType::kTimeWaitExit);
}

TEST_CASE("A REP from a QP that is still connected is stale") {
  CmScript s;
  s.establish(s.receive_req());
  s.send_req();
  s.inject(ConnectReply{.sender = CommId{5}, .receiver = s.expect<ConnectRequest>().sender, .qpn = kPeerQpn});
  s.expect<DisconnectRequest>();
  CHECK(s.expect<ConnectReject>().reason == RejectReason::kStaleConnection);
  s.expect_event(CmEventType::kRejected, 10);
}

TEST_CASE("A DREQ is answered when the program agrees, and again for as long as the peer asks") {
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  const DisconnectRequest request{.sender = kPeerId, .receiver = s.establish(id), .receiver_qpn = s.qp.qpn};
  s.inject(request, 42);
  s.expect_event(CmEventType::kDisconnected);
  s.inject(request, 42);
  s.expect_silence(1h);
  s.user.channel.destroy_id(id);
  for (const Time wait : {Time{0s}, Time{0s}, Time{1h}}) {
    s.expect<DisconnectReply>();
    CHECK(s.last_transaction == 42);
    s.expect_silence(wait);
    s.inject(request, 42);
  }
  CHECK(s.host.device.port().cm().id_count() == 0);
}

TEST_CASE("A DREQ that is never answered ends the connection, even after its id is gone") {
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  s.establish(id);
  const bool is_destroyed = GENERATE(false, true);
  is_destroyed ? s.user.channel.destroy_id(id) : void(id.serve(abi::Disconnect{}));
  s.advance((4 * kRetryInterval) + kTimeWait);
  for (int sent = 0; sent < 4; ++sent) CHECK(s.expect<DisconnectRequest>().receiver_qpn == kPeerQpn);
  if (!is_destroyed) {
    s.expect_event(CmEventType::kDisconnected, -ETIMEDOUT);
    s.expect_event(CmEventType::kTimeWaitExit);
  }
  s.expect_silence(1h);
  CHECK(s.host.device.port().cm().id_count() == (is_destroyed ? 0 : 1));
}

TEST_CASE("Only the peer can end a connection, and only with all its numbers right") {
  CmScript s;
  const CommId ours = s.establish(s.receive_req());
  wire::Route third_party = CmScript::peer_route();
  third_party.source = wire::IpAddress::parse("192.0.2.9").value();
  s.inject_payload(serialize({.message = DisconnectRequest{kPeerId, ours, s.qp.qpn}}), third_party);
  s.expect<DisconnectReply>();
  s.inject(DisconnectRequest{CommId{1}, ours, s.qp.qpn});
  s.expect<DisconnectReply>();
  s.inject(DisconnectRequest{kPeerId, ours, wire::Qpn{1}});
  s.inject(ConnectReject{.sender = kPeerId, .receiver = ours, .subject = wire::CmSubject::kRequest});
  s.inject(DisconnectReply{kPeerId, ours});
  s.expect_silence(1h);
  CHECK(s.count(Counter::kDropCmUnexpected) == 3);
}

TEST_CASE("A REQ that cannot be served is rejected at once, and leaves nothing behind") {
  CmScript s;
  s.user.listen(abi::PortSpace::kTcp, kServicePort);
  ConnectRequest request = CmScript::request();
  RejectReason reason = RejectReason::kNoSuchService;
  SECTION("another port") { ++request.service_id; }
  SECTION("no IP service") { request.service_id |= std::uint64_t{1} << 60U; }
  SECTION("a bad IP header") { request.private_data[1] = std::byte{0x50}; }
  SECTION("a header for another address") { request.private_data[35] = std::byte{9}; }
  SECTION("another transport") {
    request.transport = static_cast<wire::CmTransport>(GENERATE(1, 2, 3));
    reason = RejectReason::kInvalidTransport;
  }
  SECTION("a path to a third party") {
    request.path.local.gid.back() = std::byte{9};
    reason = RejectReason::kInvalidGid;
  }
  SECTION("no such MTU") {
    request.mtu_code = 6;
    reason = RejectReason::kInvalidMtu;
  }
  s.inject(request, 9);
  const auto reject = s.expect<ConnectReject>();
  CHECK(std::tuple{reject.reason, reject.receiver, s.last_transaction} == std::tuple{reason, kPeerId, 9});
  CHECK(s.host.device.port().cm().id_count() == 0);
  s.expect_silence(1h);
}

TEST_CASE("On SDP's port space, a REQ has the addresses inside the program's Hello", "[sdp]") {
  CmScript s;
  const wire::Route route = CmScript::peer_route();
  rdmacm::Id& id = s.user.resolve(abi::PortSpace::kSdp, route.source, kServicePort);
  abi::Connect connect{.parameters = {.qpn = raw(s.qp.qpn)}};
  connect.parameters.private_size = 92;
  std::ranges::fill(connect.parameters.private_data, std::byte{0x2A});
  id.serve(connect);

  const auto request = s.expect<ConnectRequest>();
  CHECK(request.service_id == 0x1'0000U + kServicePort);
  auto expected = request.private_data;
  std::ranges::fill(expected, std::byte{0x2A});
  expected[17] = std::byte{0x4A};
  wire::Writer{MutableBytes{expected}.subspan(28)}.write<2>(id.binding().service.port);
  std::fill_n(&expected[32], 32, std::byte{});
  copy_bytes(route.destination.bytes(), MutableBytes{expected}.subspan(44));
  copy_bytes(route.source.bytes(), MutableBytes{expected}.subspan(60));
  CHECK(request.private_data == expected);
}

TEST_CASE("An SDP listener gets the whole Hello, if that is of major version 2", "[sdp]") {
  CmScript s;
  s.user.listen(abi::PortSpace::kSdp, kServicePort);
  ConnectRequest request = CmScript::request();
  request.service_id = 0x1'0000U + kServicePort;
  request.private_data = {};
  request.private_data[17] = std::byte{0x40};
  wire::Writer{MutableBytes{request.private_data}.subspan(28)}.write<2>(1234);
  copy_bytes(request.path.remote.bytes(), MutableBytes{request.private_data}.subspan(60));

  request.private_data[16] = std::byte{0x32};
  s.inject(request);
  CHECK(s.expect<ConnectReject>().reason == RejectReason::kNoSuchService);

  request.private_data[16] = std::byte{0x21};
  s.inject(request, 2);
  const abi::CmEvent event = s.expect_event(CmEventType::kConnectRequest);
  const Bytes given = Bytes{event.parameters.private_data}.first(event.parameters.private_size);
  CHECK(std::ranges::equal(given, request.private_data));
  CHECK(s.user.service.find(event.new_id)->peer().port == 1234);
}

TEST_CASE("A REQ for a port that is bound waits a moment for the listen") {
  CmScript s;
  rdmacm::Id& id = s.user.channel.create_id(abi::PortSpace::kTcp, {});
  id.serve(abi::BindCmId{.address = {.port = kServicePort, .is_set = 1}});
  s.inject(CmScript::request());
  s.expect_silence(249ms);
  s.inject(CmScript::request(CommId{5}));
  s.advance(1ms);
  const auto reject = s.expect<ConnectReject>();
  CHECK(std::pair{reject.receiver, reject.reason} == std::pair{kPeerId, RejectReason::kNoSuchService});
  id.serve(abi::Listen{});
  s.expect_event(CmEventType::kConnectRequest);
  s.expect_silence(1h);
}

TEST_CASE("A server that has stopped listening is waited for only while it has a connection") {
  CmScript s;
  const rdmacm::Id& listener = s.user.listen(abi::PortSpace::kTcp, kServicePort);
  s.inject(CmScript::request());
  rdmacm::Id& first = *s.user.service.find(s.expect_event(CmEventType::kConnectRequest).new_id);
  s.establish(first);
  s.user.channel.destroy_id(listener);
  const ConnectRequest second = CmScript::request(CommId{5}, wire::Qpn{5});

  SECTION("It listens again") {
    s.inject(second);
    s.expect_silence(249ms);
    s.user.listen(abi::PortSpace::kTcp, kServicePort);
    s.expect_event(CmEventType::kConnectRequest);
    s.expect_silence(1h);
  }
  SECTION("It does not") {
    s.inject(second);
    s.expect_silence(249ms);
    s.advance(1ms);
    CHECK(s.expect<ConnectReject>().reason == RejectReason::kNoSuchService);
  }
  SECTION("It listens for datagrams on the same port number") {
    s.inject(CmScript::sidr_request(CommId{5}, kServicePort));
    s.expect_silence(249ms);
    s.user.listen(abi::PortSpace::kUdp, kServicePort);
    s.expect_event(CmEventType::kConnectRequest);
    s.expect_silence(1h);
  }
  SECTION("A SIDR_REQ for another port number does not wait") {
    s.inject(CmScript::sidr_request(CommId{5}, kServicePort + 1));
    CHECK(s.expect<wire::SidrReply>().status == wire::SidrStatus::kNoSuchService);
  }
  SECTION("Its connection is gone too") {
    s.user.channel.destroy_id(first);
    s.expect<DisconnectRequest>();
    s.inject(second);
    CHECK(s.expect<ConnectReject>().reason == RejectReason::kNoSuchService);
  }
}

TEST_CASE("A flood of REQs is bounded by the backlog, and a repeated one gets in when there is room") {
  CmScript s;
  const rdmacm::Id& listener = s.user.listen(abi::PortSpace::kTcp, kServicePort, 3);
  for (std::uint32_t client = 1; client <= 1000; ++client)
    s.inject(CmScript::request(CommId{client}, wire::Qpn{client}));
  CHECK(std::tuple{s.user.channel.unread(), s.host.device.port().cm().id_count(),
                   s.user.service.id_count()} == std::tuple{3, 3, 4});
  CHECK(s.count(Counter::kDropCmBacklogFull) == 997);
  s.expect_event(CmEventType::kConnectRequest);
  s.inject(CmScript::request(CommId{1000}, wire::Qpn{1000}));
  CHECK(s.user.channel.unread() == 3);

  s.user.channel.destroy_id(listener);
  for (int unread = 0; unread < 3; ++unread)
    CHECK(s.expect<ConnectReject>().reason == RejectReason::kRefused);
  s.expect_silence(1h);
}

TEST_CASE("A port that cannot send queues a bounded number of MADs") {
  CmScript s;
  const auto frame = serialize({.message = DisconnectRequest{kPeerId, CommId{1}}});
  for (int count = 0; count < 16390; ++count) s.inject_payload(frame);
  CHECK(s.count(Counter::kDropCmOutboxFull) == 6);
}

TEST_CASE("A malformed MAD is dropped and counted") {
  CmScript s;
  s.user.listen(abi::PortSpace::kTcp, kServicePort);
  auto bytes = serialize({.message = CmScript::request()});
  s.inject_payload({});
  s.inject_payload(Bytes{bytes}.first(100));
  s.inject_payload(bytes, CmScript::peer_route(), 7);
  bytes[2] = std::byte{1};
  s.inject_payload(bytes);
  s.expect_silence(1h);
  CHECK(std::pair{s.count(Counter::kDropBadMad), s.count(Counter::kDropBadQkey)} == std::pair{3UL, 1UL});
}

TEST_CASE("No sequence of damaged messages harms the connection manager, or stays in it") {
  std::mt19937 random{GENERATE(range(0U, 40U))};
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  const CommId ours = s.accept(id).sender;
  for (int count = 0; count < 60; ++count) {
    auto bytes = serialize({.message = CmScript::request()});
    bytes[17] = static_cast<std::byte>(0x10 + (random() % 10));
    if (bytes[17] != std::byte{0x10})
      wire::Writer{MutableBytes{bytes}.subspan(28)}.write<4>(static_cast<std::uint32_t>(ours));
    for (auto damage = random() % 3; damage > 0; --damage)
      bytes.at(24 + (random() % 100)) = static_cast<std::byte>(random());
    s.inject_payload(bytes);
    s.advance(1ms * (random() % 300));
  }
  REQUIRE(s.user.channel.dismantle(1000));
  s.advance(1h);
  CHECK(s.host.device.port().cm().id_count() == 0);
  CHECK(s.host.device.next_deadline() == kNever);
}

TEST_CASE("A removed device sends each DREQ once, and its ids can only be destroyed") {
  CmScript s;
  rdmacm::Id& id = s.receive_req();
  s.establish(id);
  s.user.service.remove(s.host.device);
  CHECK(s.expect_event(CmEventType::kDeviceRemoval).id == id.handle());
  s.expect<DisconnectRequest>();
  s.inject(CmScript::request(CommId{5}, wire::Qpn{5}));
  s.expect_silence(1h);
  CHECK(s.count(Counter::kDropDeviceRemoved) == 1);
  CHECK_THROWS_AS(id.check_alive(), abi::ErrnoError);
}

}  // namespace
}  // namespace rocemu::test
