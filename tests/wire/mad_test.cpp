// The connection manager's messages, compared with those of Linux.
#include "wire/mad.hpp"

#include <tuple>

#include "tests/support/captures.hpp"
#include "tests/support/test.hpp"
#include "wire/ip_service.hpp"

namespace rocemu::wire {
namespace {

/// Each must come out of our writer byte for byte as it went into our reader.
std::vector<Mad> mads_in(const std::string& capture) {
  std::vector<Mad> mads;
  for (const auto& frame : test::ethernet_frames_in(std::filesystem::path{ROCEMU_TEST_CAPTURES} / capture)) {
    Packet packet;
    if (parse(frame, packet) || packet.headers.bth.dest_qp != kManagementQp) continue;
    REQUIRE_FALSE(parse_mad(packet.payload, mads.emplace_back()));
    REQUIRE(std::ranges::equal(serialize(mads.back()), packet.payload));
  }
  return mads;
}

TEST_CASE("The messages of a connection that Linux made are read field by field") {
  const std::vector<Mad> mads = mads_in("cm-rping.pcap");
  REQUIRE(mads.size() == 5);
  const auto request = std::get<ConnectRequest>(mads[0].message);
  CHECK(IpService::from_id(request.service_id) == IpService{.port_space = 0x106, .port = 7174});
  CHECK(std::tuple{raw(request.qpn), request.starting_psn.raw(), request.guid} ==
        std::tuple{0x1B, 0x1BFA49, 0x0000'C0FF'FE00'0202});
  CHECK(std::tuple{request.remote_response_timeout, request.local_response_timeout, request.max_cm_retries} ==
        std::tuple{20, 20, 15});
  CHECK(std::tuple{request.retry_count, request.rnr_retry, request.responder_resources,
                   request.initiator_depth} == std::tuple{7, 7, 1, 1});
  CHECK(mtu_from_code(request.mtu_code) == 1024);
  CHECK(std::tuple{request.path.flow_label, request.path.hop_limit, request.path.ack_timeout} ==
        std::tuple{0xBF0B2, 64, 17});
  CHECK(describe(request.path.local) == "192.0.2.2");

  const IpServiceHeader header = IpServiceHeader::parse(request.private_data).value();
  CHECK(std::tuple{header.source_port, header.source, header.destination} ==
        std::tuple{0xE5D4, request.path.local, request.path.remote});
  PrivateData<92> rewritten{};
  header.write(rewritten);
  CHECK(rewritten == request.private_data);

  const auto reply = std::get<ConnectReply>(mads[1].message);
  CHECK(std::tuple{reply.starting_psn.raw(), reply.ack_delay, reply.rnr_retry} ==
        std::tuple{0x3ACC65, 15, 7});
  CHECK(mads[1].receiver() == mads[0].sender());
  CHECK(std::get<ReadyToUse>(mads[2].message).receiver == reply.sender);
  CHECK(std::get<DisconnectRequest>(mads[3].message).receiver_qpn == reply.qpn);
  CHECK(std::get<DisconnectReply>(mads[4].message).sender == reply.sender);
}

TEST_CASE("Linux's REJ, its SIDR messages and the kernel's own connections are read field by field") {
  CHECK(std::get<ConnectReject>(mads_in("cm-reject.pcap").at(1).message).reason ==
        RejectReason::kNoSuchService);
  const std::vector<Mad> sidr = mads_in("cm-sidr-udaddy.pcap");
  CHECK(std::get<SidrRequest>(sidr.at(0).message).service_id == IpService{0x111, 7174}.id());
  const auto found = std::get<SidrReply>(sidr.at(1).message);
  CHECK(std::tuple{found.status, raw(found.qpn), found.qkey} ==
        std::tuple{SidrStatus::kFound, 0x1C, 0x0123'4567});
  CHECK(mads_in("rds-datagrams.pcap").size() == 5);
  CHECK(mads_in("cm-rping-vlan.pcap").size() == 5);
}

TEST_CASE("Every message's private data ends where the MAD does") {
  const auto check = [](auto message) {
    message.private_data.fill(std::byte{0xFF});
    const auto bytes = serialize({.message = message});
    const auto start = bytes.end() - static_cast<std::ptrdiff_t>(message.private_data.size());
    CHECK(std::find(bytes.begin(), bytes.end(), std::byte{0xFF}) == start);
    CHECK(bytes.back() == std::byte{0xFF});
  };
  [&]<typename... Message>(std::variant<Message...>) { (check(Message{}), ...); }(CmMessage{});
}

TEST_CASE("An MRA has its two fields at the top of their bytes") {
  const auto bytes = serialize({.message = Mra{.subject = CmSubject::kReply, .service_timeout = 24}});
  CHECK(std::tuple{bytes[17], bytes[32], bytes[33]} ==
        std::tuple{std::byte{0x11}, std::byte{0x40}, std::byte{0xC0}});
}

TEST_CASE("A MAD that is none of the connection manager's is refused by name") {
  const auto [offset, error] = GENERATE(table<std::size_t, MadError>({{0, MadError::kBadVersion},
                                                                      {1, MadError::kNotCm},
                                                                      {2, MadError::kBadVersion},
                                                                      {3, MadError::kBadMethod},
                                                                      {17, MadError::kUnknownAttribute}}));
  auto bytes = serialize({});
  Mad mad;
  CHECK(parse_mad(Bytes{bytes}.first(kMadSize - 4), mad) == MadError::kBadLength);
  bytes.at(offset) = std::byte{0x19};
  CHECK(parse_mad(bytes, mad) == error);
}

}  // namespace
}  // namespace rocemu::wire
