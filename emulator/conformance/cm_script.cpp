#include "emulator/conformance/cm_script.hpp"

#include "wire/ip_service.hpp"

namespace rocemu::conformance {
namespace {

constexpr std::uint16_t kPermissiveLid = 0xFFFF;
constexpr wire::Psn kTesterStartingPsn{0x24'68AC};

std::uint64_t service_id(abi::PortSpace port_space, std::uint16_t port) {
  return wire::IpService{static_cast<std::uint16_t>(port_space), port}.id();
}

}  // namespace

wire::ConnectRequest CmScript::request(std::uint16_t port) const {
  const wire::Route route = run_.port.route();
  const TesterNames& names = run_.frames.names;
  const std::uint8_t long_timeout = timeout_exponent_for(16 * run_.patience);
  wire::ConnectRequest request{.sender = names.comm_id,
                               .service_id = service_id(abi::PortSpace::kTcp, port),
                               .guid = route.source_mac.eui64(),
                               .qpn = names.qpn,
                               .responder_resources = 1,
                               .initiator_depth = 1,
                               .remote_response_timeout = long_timeout,
                               .starting_psn = kTesterStartingPsn,
                               .local_response_timeout = long_timeout,
                               .retry_count = 7,
                               .pkey = wire::kDefaultPkey,
                               .mtu_code = wire::mtu_code(run_.peer.traits().mtus.front()),
                               .rnr_retry = 7,
                               .max_cm_retries = 3,
                               .path = {.local_lid = kPermissiveLid,
                                        .remote_lid = kPermissiveLid,
                                        .local = route.source,
                                        .remote = route.destination,
                                        .hop_limit = 64,
                                        .ack_timeout = long_timeout}};
  wire::IpServiceHeader{names.port, route.source, route.destination}.write(request.private_data);
  return request;
}

wire::SidrRequest CmScript::sidr_request(std::uint16_t port) const {
  const wire::Route route = run_.port.route();
  wire::SidrRequest request{.sender = run_.frames.names.comm_id,
                            .pkey = wire::kDefaultPkey,
                            .service_id = service_id(abi::PortSpace::kUdp, port)};
  wire::IpServiceHeader{run_.frames.names.port, route.source, route.destination}.write(request.private_data);
  return request;
}

wire::ConnectReply CmScript::get_reply(const wire::ConnectRequest& request) {
  send(request);
  expect_event(abi::CmEventType::kConnectRequest);
  peer_qpn = host.accept({});
  return expect<wire::ConnectReply>();
}

wire::ConnectReply CmScript::establish(const wire::ConnectRequest& request) {
  const wire::ConnectReply reply = get_reply(request);
  send(wire::ReadyToUse{.sender = request.sender, .receiver = reply.sender});
  expect_event(abi::CmEventType::kEstablished);
  return reply;
}

// Each side's starting PSN is the one that it expects to receive.
PeerQp CmScript::passive_qp(const wire::ConnectRequest& request, const wire::ConnectReply& reply) {
  return {.qpn = reply.qpn,
          .tester_qpn = request.qpn,
          .receive_psn = reply.starting_psn,
          .send_psn = request.starting_psn,
          .mtu = wire::mtu_from_code(request.mtu_code)};
}

PeerQp CmScript::active_qp(const wire::ConnectRequest& request, const wire::ConnectReply& reply) {
  return {.qpn = request.qpn,
          .tester_qpn = reply.qpn,
          .receive_psn = request.starting_psn,
          .send_psn = reply.starting_psn,
          .mtu = wire::mtu_from_code(request.mtu_code)};
}

wire::ConnectRequest CmScript::get_request(Bytes private_data) {
  run_.frames.remark("the program connects");
  peer_qpn = host.connect(run_.frames.names.port, private_data);
  const auto request = expect<wire::ConnectRequest>();
  if (wire::mtu_from_code(request.mtu_code) == 0)
    throw CaseFailure{"an MTU code from 1 to 5 in the REQ", std::to_string(request.mtu_code)};
  return request;
}

wire::ConnectReply CmScript::reply_to(const wire::ConnectRequest& request) const {
  return {.sender = run_.frames.names.comm_id,
          .receiver = request.sender,
          .qpn = run_.frames.names.qpn,
          .starting_psn = kTesterStartingPsn,
          .responder_resources = request.initiator_depth,
          .initiator_depth = request.responder_resources,
          .rnr_retry = 7,
          .guid = run_.port.route().source_mac.eui64()};
}

std::optional<wire::Mad> CmScript::next_message(Time deadline) {
  while (const std::optional<ScriptPacket> packet =
             run_.frames.receive(FrameExchange::Lane::kMads, deadline)) {
    if (packet->bth.opcode != wire::Opcode{wire::Service::kUd, wire::Operation::kSendOnly} ||
        packet->deth.qkey != wire::kManagementQkey)
      throw CaseFailure{"a UD send with the Q_Key of QP 1", describe(*packet)};
    wire::Mad mad;
    if (parse_mad(packet->payload, mad) || std::holds_alternative<wire::Mra>(mad.message)) continue;
    if (!passes_over_replies || !std::holds_alternative<wire::ConnectReply>(mad.message)) return mad;
  }
  return std::nullopt;
}

wire::Mad CmScript::expect_like(const wire::Mad& model, Time delay) {
  const std::optional<wire::Mad> mad = next_message(run_.answer_deadline() + delay);
  if (!mad || mad->message.index() != model.message.index())
    throw CaseFailure{fmt::format("a {}", model.name()),
                      mad ? fmt::format("a {}", mad->name()) : run_.frames.silence()};
  if (std::holds_alternative<wire::ConnectRequest>(mad->message) ||
      std::holds_alternative<wire::DisconnectRequest>(mad->message))
    transaction = mad->transaction;
  expect_equal("the transaction ID", transaction, mad->transaction);
  return *mad;
}

void CmScript::expect_silence(Time duration) {
  if (const std::optional<wire::Mad> mad = next_message(run_.now() + duration))
    throw CaseFailure{"no CM message at this point", fmt::format("a {}", mad->name())};
}

std::optional<PeerCmEvent> CmScript::next_event() {
  std::optional<PeerCmEvent> event = host.next_event();
  if (event) run_.frames.remark(fmt::format("the program gets the event {}", event->type));
  return event;
}

PeerCmEvent CmScript::expect_event(abi::CmEventType type) {
  std::optional<PeerCmEvent> event;
  run_.await([&] { return (event = next_event()).has_value(); });
  if (event && event->type == type) return *event;
  throw CaseFailure{fmt::format("the event {} at the peer", type),
                    event ? fmt::format("{} with the status {}", event->type, event->status) : "none"};
}

void CmScript::expect_no_event() {
  run_.frames.wait_until(run_.now() + run_.quiet_time());
  if (const std::optional<PeerCmEvent> event = next_event())
    throw CaseFailure{"no event at the peer", std::string{describe(event->type)}};
}

void expect_private_data(Bytes data, Bytes area) {
  const std::string expected = fmt::format("the {} bytes of private data", data.size());
  if (area.size() < data.size()) throw CaseFailure{expected, fmt::format("only {}", area.size())};
  if (!std::ranges::equal(data, area.first(data.size())))
    throw CaseFailure{expected, "that " + first_difference(data, area)};
}

}  // namespace rocemu::conformance
