// Raw packet QPs: sending and receiving frames, and the offloads.
#include "tests/client/verbs/raw_fixture.hpp"

namespace rocemu::test {
namespace {

/// `b` gets every frame that reaches its device.
struct RawPair {
  explicit RawPair(std::uint32_t receives = RawEnd::kSlots, unsigned create_flags = 0)
      : b{1, receives, create_flags} {}

  RawEnd a{0};
  RawEnd b;
  Owned<ibv_flow> rule = FlowRequest{}.on(b.qp.get());
};

ibv_qp_state state_of(const RawEnd& end) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(end.qp.get(), &attributes, IBV_QP_STATE, &init), "ibv_query_qp");
  return attributes.qp_state;
}

ibv_send_wr tso_of(EthernetBytes& header, std::uint16_t mss) {
  ibv_send_wr request{.opcode = IBV_WR_TSO};
  request.tso = {.hdr = header.data(), .hdr_sz = static_cast<std::uint16_t>(header.size()), .mss = mss};
  return request;
}

TEST_CASE("A raw frame arrives as it was sent: gathered, inline, or padded to 60 bytes", "[raw]") {
  RawPair pair;
  const EthernetBytes frame = FrameSketch{}.build();
  pair.a.send_bytes(frame, IBV_SEND_INLINE);
  const RawCompletion first = pair.b.next_received();
  CHECK(std::tuple{first.frame, first.qpn, first.flags} == std::tuple{frame, pair.b.qp->qp_num, 0U});

  constexpr std::size_t kStart = RawEnd::kSendArea;
  REQUIRE(pair.a.post({.opcode = IBV_WR_SEND}, {pair.a.at(kStart, 5), pair.a.at(kStart + 5, 0),
                                                pair.a.at(kStart + 5, frame.size() - 5)}) == 0);
  CHECK(pair.a.next_sent().opcode == IBV_WC_SEND);
  CHECK(pair.b.next_received().frame == frame);

  EthernetBytes runt = FrameSketch{.payload_size = 1}.build();
  pair.a.send_bytes(runt);
  runt.resize(60);
  CHECK(pair.b.next_received().frame == runt);
}

TEST_CASE("A frame above the MTU, or without an Ethernet header, fails its send and no earlier one",
          "[raw]") {
  constexpr std::size_t kLongestPayload = 4192 - 28;
  RawPair pair;
  for (const std::optional<std::uint16_t> tag : {std::optional<std::uint16_t>{}, {5}}) {
    pair.a.send({.vlan_tag = tag, .payload_size = kLongestPayload});
    CHECK(pair.b.next_received().frame.size() == (tag ? 4210 : 4206));
  }
  const std::size_t size = GENERATE(0U, 13U, 4207U, 9000U);
  std::ranges::copy(FrameSketch{}.build(), pair.a.memory.begin());
  std::array sges{pair.a.at(0, 60), pair.a.at(0, size), pair.a.at(0, 60)};
  std::array<ibv_send_wr, 3> list{};
  for (std::size_t index = 0; index < list.size(); ++index)
    list.at(index) = {.next = index < 2 ? &list.at(index + 1) : nullptr,
                      .sg_list = &sges.at(index),
                      .num_sge = 1,
                      .opcode = IBV_WR_SEND};
  ibv_send_wr* refused = nullptr;
  REQUIRE(ibv_post_send(pair.a.qp.get(), list.data(), &refused) == 0);
  for (const ibv_wc_status status : {IBV_WC_SUCCESS, IBV_WC_LOC_LEN_ERR, IBV_WC_WR_FLUSH_ERR})
    CHECK(pair.a.next_sent().status == status);
  CHECK(state_of(pair.a) == IBV_QPS_SQE);

  ibv_qp_attr resume{.qp_state = IBV_QPS_RTS};
  REQUIRE(ibv_modify_qp(pair.a.qp.get(), &resume, IBV_QP_STATE) == 0);
  pair.a.send({.destination_port = RawEnd::kLastPort});
  CHECK(pair.b.ports_received() == std::vector{2000U});
}

TEST_CASE("A raw packet QP has no other opcode, and checks its lkeys", "[raw]") {
  const RawEnd end{0};
  ibv_sge sge = end.at(0, GENERATE(60U, 1000U));
  ibv_wr_opcode opcode = IBV_WR_SEND;
  ibv_wc_status expected = IBV_WC_LOC_PROT_ERR;
  SECTION("a wrong lkey") { ++sge.lkey; }
  SECTION("a write") { std::tie(opcode, expected) = std::pair{IBV_WR_RDMA_WRITE, IBV_WC_LOC_QP_OP_ERR}; }
  SECTION("an immediate") {
    std::tie(opcode, expected) = std::pair{IBV_WR_SEND_WITH_IMM, IBV_WC_LOC_QP_OP_ERR};
  }
  REQUIRE(end.post({.opcode = opcode}, {sge}) == 0);
  CHECK(end.next_sent().status == expected);
}

TEST_CASE("A receive that is too small fails alone, and one with a bad lkey fails its QP", "[raw]") {
  RawPair pair{0};
  ibv_sge bad = pair.b.at(0, 1000);
  ++bad.lkey;
  pair.b.post_receive(0, nullptr, pair.b.at(0, 141));
  pair.b.post_receive(1);
  pair.b.post_receive(2, nullptr, bad);
  pair.b.post_receive(3);
  for (int count = 0; count < 4; ++count) pair.a.send(FrameSketch{});
  for (const ibv_wc_status status :
       {IBV_WC_LOC_LEN_ERR, IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR})
    CHECK(pair.b.next_received().status == status);
  CHECK(state_of(pair.b) == IBV_QPS_ERR);
}

TEST_CASE("Checksums are filled in on request, and verified for IPv4", "[raw]") {
  RawPair pair;
  const bool is_tcp = GENERATE(false, true);
  pair.a.send_bytes(FrameSketch{.is_tcp = is_tcp}.build(), IBV_SEND_IP_CSUM);
  RawCompletion filled = pair.b.next_received();
  CHECK(filled.flags == IBV_WC_IP_CSUM_OK);

  filled.frame.back() ^= std::byte{1};
  pair.a.send_bytes(filled.frame);
  CHECK(pair.b.next_received().flags == 0);

  // As ibv_poll_cq(3) says, the flag is only for IPv4.
  pair.a.send_bytes(
      FrameSketch{.source = "2001:db8::1", .destination = "2001:db8::2", .is_tcp = is_tcp}.build(),
      IBV_SEND_IP_CSUM);
  const RawCompletion v6 = pair.b.next_received();
  CHECK(number_at(v6.frame, is_tcp ? 70 : 60, 2) != 0);
  CHECK(v6.flags == 0);
}

TEST_CASE("The VLAN tag moves from the frame to the completion, if the QP strips it", "[raw]") {
  const bool strips = GENERATE(false, true);
  RawPair pair{2, strips ? unsigned{IBV_QP_CREATE_CVLAN_STRIPPING} : 0U};
  const EthernetBytes tagged = FrameSketch{.vlan_tag = 0xA123}.build();
  const EthernetBytes plain = FrameSketch{}.build();
  pair.a.send_bytes(tagged);
  pair.a.send_bytes(plain);
  const RawCompletion first = pair.b.next_received();
  CHECK(std::pair{first.frame, unsigned{first.vlan_tag}} ==
        (strips ? std::pair{plain, 0xA123U} : std::pair{tagged, 0U}));
  const RawCompletion second = pair.b.next_received();
  CHECK(std::pair{second.frame, unsigned{second.vlan_tag}} == std::pair{plain, 0U});
}

// An end-to-end test also captures this one, and has tshark check every segment.
TEST_CASE("TSO cuts a payload into TCP segments", "[raw][tso]") {
  constexpr std::uint32_t kMss = 1400;
  constexpr std::uint32_t kLength = 200'001;
  constexpr unsigned kCwr = 0x80;
  constexpr unsigned kAck = 0x10;
  constexpr unsigned kPshAndFin = 0x09;
  const bool is_v6 = GENERATE(false, true);
  const bool is_batched = GENERATE(false, true);
  const FrameSketch sketch{.vlan_tag = is_batched ? std::optional<std::uint16_t>{9} : std::nullopt,
                           .source = is_v6 ? "2001:db8::1" : "192.0.2.1",
                           .destination = is_v6 ? "2001:db8::2" : "192.0.2.2",
                           .is_tcp = true,
                           .source_port = static_cast<std::uint16_t>(40000 + (is_batched ? 1 : 0)),
                           .destination_port = 41000,
                           .sequence = 0xFFFF'0000,
                           .tcp_flags = kCwr | kAck | kPshAndFin,
                           .payload_size = 0};
  EthernetBytes header = sketch.build();
  const std::size_t tcp = header.size() - 20;
  RawPair pair;
  fill_pattern(std::span{pair.a.memory}.subspan(RawEnd::kSendArea, kLength), 3);
  const std::vector sges{pair.a.at(RawEnd::kSendArea, 777),
                         pair.a.at(RawEnd::kSendArea + 777, kLength - 777)};
  if (is_batched) {
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(pair.a.qp.get());
    ibv_wr_start(batch);
    ibv_wr_send_tso(batch, header.data(), static_cast<std::uint16_t>(header.size()), kMss);
    std::ranges::fill(header, std::byte{});
    ibv_wr_set_sge_list(batch, sges.size(), sges.data());
    REQUIRE(ibv_wr_complete(batch) == 0);
  } else {
    REQUIRE(pair.a.post(tso_of(header, kMss), sges) == 0);
  }
  const RawCompletion sent = pair.a.next_sent();
  CHECK(std::pair{sent.status, sent.opcode} == std::pair{IBV_WC_SUCCESS, IBV_WC_TSO});

  EthernetBytes stream;
  for (std::uint32_t index = 0; stream.size() < kLength; ++index) {
    const RawCompletion segment = pair.b.next_received();
    const std::size_t size = std::min<std::size_t>(kMss, kLength - stream.size());
    REQUIRE(segment.frame.size() == header.size() + size);
    REQUIRE(number_at(segment.frame, tcp + 4, 4) ==
            static_cast<std::uint32_t>(sketch.sequence + stream.size()));
    REQUIRE(number_at(segment.frame, tcp + 13, 1) ==
            (kAck | (index == 0 ? kCwr : 0) | (size < kMss ? kPshAndFin : 0)));
    REQUIRE(number_at(segment.frame, tcp - (is_v6 ? 36 : 18), 2) == size + (is_v6 ? 20 : 40));
    if (!is_v6)
      REQUIRE(std::pair{number_at(segment.frame, tcp - 16, 2), segment.flags} ==
              std::pair{0x1234 + index, unsigned{IBV_WC_IP_CSUM_OK}});
    stream.insert(stream.end(), segment.frame.end() - static_cast<std::ptrdiff_t>(size), segment.frame.end());
  }
  CHECK(has_pattern(stream, 3));
}

TEST_CASE("A TSO request whose header lies, or whose sizes do not fit, completes in error", "[raw]") {
  const RawEnd end{0};
  EthernetBytes header = FrameSketch{.is_tcp = true, .payload_size = 0}.build();
  std::uint16_t mss = 1000;
  std::size_t length = 10'000;
  ibv_wc_status expected = IBV_WC_LOC_QP_OP_ERR;
  SECTION("UDP") { header = FrameSketch{.payload_size = 12}.build(); }
  SECTION("a fragment") {
    header = FrameSketch{.fragment = 0x2000, .is_tcp = true, .payload_size = 0}.build();
  }
  SECTION("no IP") { header.at(13) = std::byte{6}; }
  SECTION("cut short") { header.pop_back(); }
  SECTION("payload in the header") { header.emplace_back(); }
  SECTION("TCP options that are not there") { header.at(46) = std::byte{0x80}; }
  SECTION("IP options that are not there") { header.at(14) = std::byte{0x4F}; }
  SECTION("no MSS") { mss = 0; }
  SECTION("an MSS above the MTU") {
    std::tie(mss, expected) = std::pair{GENERATE(as<std::uint16_t>{}, 4153, 9000), IBV_WC_LOC_LEN_ERR};
  }
  SECTION("more than max_tso") {
    std::tie(length, expected) = std::pair{(1U << 18U) + 1, IBV_WC_LOC_LEN_ERR};
  }
  REQUIRE(end.post(tso_of(header, mss), {end.at(0, length)}) == 0);
  CHECK(end.next_sent().status == expected);
}

TEST_CASE("Offloads that a QP was not made for are refused", "[raw]") {
  const RawEnd raw{0};
  EthernetBytes header(101);
  CHECK(raw.post(tso_of(header, 1000), {}) == EINVAL);
  header.resize(54);
  ibv_send_wr inlined = tso_of(header, 1000);
  inlined.send_flags = IBV_SEND_INLINE;
  CHECK(raw.post(inlined, {}) == EINVAL);

  const Pair pair;
  CHECK(pair.a.post(tso_of(header, 1000)) == EINVAL);
  CHECK(pair.a.post({.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_IP_CSUM}) == EINVAL);
  ibv_qp_init_attr_ex init{
      .send_cq = pair.a.cq.get(),
      .recv_cq = pair.a.cq.get(),
      .qp_type = IBV_QPT_UD,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
      .pd = pair.a.pd.get()};
  int expected = EOPNOTSUPP;
  SECTION("TSO on UD") { init.max_tso_header = 54; }
  SECTION("VLAN stripping on UD") { init.create_flags = IBV_QP_CREATE_CVLAN_STRIPPING; }
  SECTION("the FCS") {
    std::tie(init.qp_type, init.create_flags) = std::pair{IBV_QPT_RAW_PACKET, IBV_QP_CREATE_SCATTER_FCS};
  }
  SECTION("too long a header") {
    init.qp_type = IBV_QPT_RAW_PACKET;
    init.max_tso_header = 385;
    expected = EINVAL;
  }
  CHECK(errno_of(ibv_create_qp_ex(pair.a.context.get(), &init)) == expected);
}

TEST_CASE("The device advertises its Ethernet side", "[raw]") {
  ibv_device_attr_ex device{};
  REQUIRE(ibv_query_device_ex(open_device(0).get(), nullptr, &device) == 0);
  constexpr unsigned kFlags = IBV_DEVICE_MANAGED_FLOW_STEERING | IBV_DEVICE_RAW_IP_CSUM;
  CHECK((device.orig_attr.device_cap_flags & kFlags) == kFlags);
  CHECK(device.raw_packet_caps == (IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_IP_CSUM));
  CHECK(std::pair{device.tso_caps.max_tso, device.rss_caps.max_rwq_indirection_table_size} ==
        std::pair{1U << 18U, 2048U});
  CHECK(ibv_is_qpt_supported(device.tso_caps.supported_qpts & device.rss_caps.supported_qpts,
                             IBV_QPT_RAW_PACKET));
}

}  // namespace
}  // namespace rocemu::test
