// Flow rules, their counters, WQs and RSS.
#include "tests/client/verbs/raw_fixture.hpp"

namespace rocemu::test {
namespace {

using Ports = std::vector<unsigned>;

/// A QP on the second device, with one rule to test and one for the frame that ends the test.
struct Listener : RawEnd {
  explicit Listener(const FlowRequest& request) : RawEnd{1, 16}, rule{request.on(qp.get())} {}

  Owned<ibv_flow> last =
      FlowRequest{{.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP}}.with_udp_port(kLastPort).on(qp.get());
  Owned<ibv_flow> rule;
};

/// The frames get the destination ports 1, 2, 3 and so on.
void send_numbered(std::vector<FrameSketch> frames) {
  RawEnd sender{0, 0};
  for (std::uint16_t port = 1; FrameSketch & frame : frames) {
    frame.destination_port = port++;
    sender.send(frame);
  }
  sender.send({.destination_port = RawEnd::kLastPort});
}

constexpr std::uint64_t kGroupMac = 0x0100'5E00'0007;

TEST_CASE("Each field of a spec selects frames under its mask", "[raw]") {
  const FrameSketch v6{.source = "2001:db8::1", .destination = "2001:db8::2"};
  FlowRequest request;
  FrameSketch wanted;
  FrameSketch other;
  SECTION("destination MAC") {
    request.with(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth{.val = {.dst_mac = {1}}, .mask = {.dst_mac = {1}}});
    wanted.destination_mac = kGroupMac;
  }
  SECTION("a MAC address that no port has") {
    request.with(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth{.val = {.dst_mac = {6}}, .mask = {.dst_mac = {0xFF}}});
    wanted.destination_mac = 0x0600'0000'0001;
    other.destination_mac = 0x0A00'0000'0001;
  }
  SECTION("source MAC") {
    request.with(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth{.val = {.src_mac = {0, 0, 0, 0, 0, 9}},
                                                      .mask = {.src_mac = {0, 0, 0, 0, 0, 0xFF}}});
    wanted.source_mac = 0x0200'0000'0009;
  }
  SECTION("VLAN 0 is not the same as no tag") {
    request.with(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth{.mask = {.vlan_tag = htons(0xFFF)}});
    wanted.vlan_tag = 0x6000;
    other.vlan_tag = GENERATE(std::optional<std::uint16_t>{}, std::optional<std::uint16_t>{1});
  }
  SECTION("the EtherType behind a tag") {
    request.with(IBV_FLOW_SPEC_ETH,
                 ibv_flow_spec_eth{.val = {.ether_type = htons(0x86DD)}, .mask = {.ether_type = 0xFFFF}});
    wanted = v6;
    wanted.vlan_tag = 3;
  }
  SECTION("an IPv4 subnet") {
    request.with(IBV_FLOW_SPEC_IPV4, ibv_flow_spec_ipv4{.val = {.src_ip = inet_addr("198.51.100.255")},
                                                        .mask = {.src_ip = inet_addr("255.255.255.0")}});
    wanted.source = "198.51.100.7";
    other.destination = "198.51.100.7";
  }
  SECTION("any IPv6") {
    request.with<ibv_flow_spec_ipv6>(IBV_FLOW_SPEC_IPV6);
    wanted = v6;
  }
  SECTION("TOS, TTL and flags") {
    request.with(IBV_FLOW_SPEC_IPV4_EXT,
                 ibv_flow_spec_ipv4_ext{.val = {.proto = 17, .tos = 0x28, .ttl = 64, .flags = 2},
                                        .mask = {.proto = 0xFF, .tos = 0xFC, .ttl = 0xFF, .flags = 7}});
    wanted.traffic_class = 0x2A;
    other = GENERATE(FrameSketch{}, FrameSketch{.traffic_class = 0x28, .fragment = 0},
                     FrameSketch{.traffic_class = 0x28, .is_tcp = true});
  }
  SECTION("IPv6 address, flow label and traffic class") {
    ibv_flow_spec_ipv6 spec{.val = {.flow_label = htonl(0xABCDE), .traffic_class = 0x88},
                            .mask = {.flow_label = htonl(0xFFFFF), .traffic_class = 0xFF}};
    spec.val.dst_ip[15] = 2;
    spec.mask.dst_ip[15] = 0xFF;
    request.with(IBV_FLOW_SPEC_IPV6, spec);
    wanted = v6;
    wanted.flow_label = 0xABCDE;
    wanted.traffic_class = 0x88;
    other = wanted;
    switch (GENERATE(0, 1, 2)) {
      case 0: other.destination = "2001:db8::3"; break;
      case 1: other.flow_label = 0xABCDF; break;
      default: other.traffic_class = 0x80;
    }
  }
  SECTION("a TCP source port, in specs of any order") {
    request
        .with(IBV_FLOW_SPEC_TCP,
              ibv_flow_spec_tcp_udp{.val = {.src_port = htons(1000)}, .mask = {.src_port = 0xFFFF}})
        .with<ibv_flow_spec_ipv4>(IBV_FLOW_SPEC_IPV4);
    wanted.is_tcp = true;
    other = GENERATE(FrameSketch{}, FrameSketch{.is_tcp = true, .source_port = 1001},
                     FrameSketch{.fragment = 0x2000, .is_tcp = true});
  }
  const Listener listener{request};
  send_numbered({other, wanted, other});
  CHECK(listener.ports_received() == Ports{2});
}

TEST_CASE("The lowest priority takes a frame, unless it does not trap, and equal rules share it", "[raw]") {
  const Listener watcher{
      FlowRequest{{.priority = 1, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP}}.with_udp_port(2, 2)};
  const Listener late{FlowRequest{{.priority = 9}}.with_udp_port(0, 0xFFF0)};
  Listener early{FlowRequest{{.priority = 5}}.with_udp_port(1, 0xFF01)};
  const Listener equal{FlowRequest{{.priority = 5}}.with_udp_port(1, 0xFF01)};
  send_numbered({{}, {}, {}, {}});
  CHECK(watcher.ports_received() == Ports{2, 3});
  CHECK(early.ports_received() == Ports{1, 3});
  CHECK(equal.ports_received() == Ports{1, 3});
  CHECK(late.ports_received() == Ports{2, 4});

  early.rule.reset();
  send_numbered({{}});
  CHECK(early.ports_received().empty());
  CHECK(equal.ports_received() == Ports{1});
}

TEST_CASE("Default rules get what no other has trapped, and a sniffer gets everything", "[raw]") {
  const Listener normal{FlowRequest{{.priority = 9}}.with_udp_port(2, 0xFFFE)};
  const Listener all{FlowRequest{{.type = IBV_FLOW_ATTR_ALL_DEFAULT}}};
  const Listener multicast{FlowRequest{{.type = IBV_FLOW_ATTR_MC_DEFAULT}}};
  const Listener sniffer{FlowRequest{{.type = IBV_FLOW_ATTR_SNIFFER}}};
  send_numbered({{}, {}, {.destination_mac = kGroupMac}, {.destination_mac = kGroupMac}});
  CHECK(normal.ports_received() == Ports{2, 3});
  CHECK(all.ports_received() == Ports{1, 4});
  CHECK(multicast.ports_received() == Ports{4});
  CHECK(sniffer.ports_received() == Ports{1, 2, 3, 4});
}

TEST_CASE("A port gets its own frames back only if they are multicast, or for its own address", "[raw]") {
  Listener end{FlowRequest{{.type = IBV_FLOW_ATTR_ALL_DEFAULT}}};
  for (std::uint16_t port = 1;
       const std::uint64_t mac : {0x0600'0000'0001UL, kGroupMac, mac_of_device(0), mac_of_device(1)})
    end.send({.destination_mac = mac, .destination_port = port++});
  end.send({.destination_port = RawEnd::kLastPort});
  CHECK(end.ports_received() == Ports{2, 4});
}

TEST_CASE("RoCE passes default rules and sniffers, and only a normal rule traps it", "[raw]") {
  const Listener all{FlowRequest{{.type = IBV_FLOW_ATTR_ALL_DEFAULT}}};
  const Listener sniffer{FlowRequest{{.type = IBV_FLOW_ATTR_SNIFFER}}};
  const Pair pair{{.link = {.timeout = 0}}};
  pair.deliver();
  send_numbered({});
  CHECK(all.ports_received().empty());
  // It sees the request arrive, and the ACK leave.
  CHECK(sniffer.ports_received() == Ports{4791, 4791});

  Listener trap{FlowRequest{}.with_udp_port(4791)};
  REQUIRE(pair.b.post_receive(5, {}) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
  const EthernetBytes request = trap.next_received().frame;
  CHECK(pair.b.cq_is_empty());

  // A raw packet QP can send it on as if nothing had happened.
  trap.rule.reset();
  trap.send_bytes(request);
  pair.b.expect(5);
  pair.a.expect(1);
}

TEST_CASE("A rule tags, counts or drops its frames", "[raw]") {
  RawEnd end{1};
  ibv_counters_init_attr plain{};
  const auto counters = own(ibv_create_counters(end.context.get(), &plain), "ibv_create_counters");
  ibv_counter_attach_attr packets{.counter_desc = IBV_COUNTER_PACKETS, .index = 2};
  ibv_counter_attach_attr bytes{.counter_desc = IBV_COUNTER_BYTES, .index = 0};
  REQUIRE(ibv_attach_counters_point_flow(counters.get(), &packets, nullptr) == 0);
  REQUIRE(ibv_attach_counters_point_flow(counters.get(), &bytes, nullptr) == 0);
  std::array<std::uint64_t, 3> values{9, 9, 9};
  CHECK(ibv_read_counters(counters.get(), values.data(), 3, 0) == EINVAL);

  const ibv_flow_spec_counter_action count{.counters = counters.get()};
  const auto dropping = FlowRequest{}
                            .with_udp_port(1)
                            .with<ibv_flow_spec_action_drop>(IBV_FLOW_SPEC_ACTION_DROP)
                            .with(IBV_FLOW_SPEC_ACTION_COUNT, count)
                            .on(end.qp.get());
  const auto tagging = FlowRequest{}
                           .with_tag(0xABCDEF)
                           .with_udp_port(2)
                           .with(IBV_FLOW_SPEC_ACTION_COUNT, count)
                           .on(end.qp.get());
  const auto rest = FlowRequest{{.type = IBV_FLOW_ATTR_ALL_DEFAULT}}.on(end.qp.get());
  send_numbered({{}, {}, {}});
  CHECK(end.next_received().flow_tag == 0xABCDEF);
  CHECK(end.next_received().flow_tag == 0);
  CHECK(end.ports_received().empty());
  REQUIRE(ibv_read_counters(counters.get(), values.data(), 3, 0) == 0);
  CHECK(values == std::array<std::uint64_t, 3>{2UL * 142, 0, 2});

  CHECK(ibv_read_counters(counters.get(), values.data(), 2, 0) == EINVAL);
  CHECK(ibv_attach_counters_point_flow(counters.get(), &bytes, nullptr) == EBUSY);
  CHECK(ibv_destroy_counters(counters.get()) == EBUSY);
  CHECK(ibv_destroy_qp(end.qp.get()) == EBUSY);
  // The refusal has left the QP whole.
  end.send({.destination_port = 7});
  end.send({.destination_port = RawEnd::kLastPort});
  CHECK(end.ports_received() == Ports{7});
}

TEST_CASE("A malformed flow rule is refused", "[raw]") {
  const RawEnd end{0};
  const auto refusal = [&](const FlowRequest& request) { return errno_of(request.try_on(end.qp.get())); };
  const auto eth_of_size = [](std::size_t size) {
    return FlowRequest{}.with(IBV_FLOW_SPEC_ETH, ibv_flow_spec_eth{}, size).with_udp_port(1);
  };
  for (const std::size_t size : {0U, 4U, 36U, 44U, 60000U}) CHECK(refusal(eth_of_size(size)) == EINVAL);
  CHECK(refusal(FlowRequest{}.with<ibv_flow_spec_eth>(static_cast<ibv_flow_spec_type>(0x21))) == EINVAL);
  CHECK(refusal(FlowRequest{}.with_udp_port(1).with_udp_port(2)) == EINVAL);
  CHECK(refusal(FlowRequest{}
                    .with<ibv_flow_spec_ipv4>(IBV_FLOW_SPEC_IPV4)
                    .with<ibv_flow_spec_ipv6>(IBV_FLOW_SPEC_IPV6)) == EINVAL);
  CHECK(refusal(FlowRequest{}
                    .with(IBV_FLOW_SPEC_IPV4_EXT,
                          ibv_flow_spec_ipv4_ext{.val = {.proto = 6}, .mask = {.proto = 0xFF}})
                    .with_udp_port(1)) == EINVAL);
  CHECK(refusal(FlowRequest{}.with(IBV_FLOW_SPEC_IPV6,
                                   ibv_flow_spec_ipv6{.mask = {.flow_label = 0xFFFFF}})) == EINVAL);
  CHECK(refusal(FlowRequest{}.with_tag(1U << 24U)) == EINVAL);
  CHECK(refusal(FlowRequest{}.with<ibv_flow_spec_counter_action>(IBV_FLOW_SPEC_ACTION_COUNT)) == EINVAL);
  CHECK(refusal(FlowRequest{{.type = IBV_FLOW_ATTR_ALL_DEFAULT, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP}}) ==
        EINVAL);
  CHECK(refusal(FlowRequest{{.port = 2}}) == EINVAL);
  CHECK(refusal(FlowRequest{{.comp_mask = 1}}) == EINVAL);
  CHECK(refusal(FlowRequest{{.flags = IBV_FLOW_ATTR_FLAGS_EGRESS}}) == EOPNOTSUPP);
  CHECK(refusal(FlowRequest{}.with<ibv_flow_spec_gre>(IBV_FLOW_SPEC_GRE)) == EOPNOTSUPP);
  CHECK(errno_of(FlowRequest{}.try_on(End{0, {}}.qp.get())) == EINVAL);
  CHECK(refusal(eth_of_size(sizeof(ibv_flow_spec_eth))) == 0);
}

/// An indirection table of 2^`log_size` WQs, and the attributes of an RSS QP on it.
struct RssEnd : RawEnd {
  explicit RssEnd(unsigned log_size, unsigned wq_flags = 0) : RawEnd{1, 0} {
    std::vector<ibv_wq*> entries;
    while (entries.size() < 1U << log_size) entries.push_back(wqs.emplace_back(create_wq(wq_flags)).get());
    ibv_rwq_ind_table_init_attr shape{.log_ind_tbl_size = log_size, .ind_tbl = entries.data()};
    table = own(ibv_create_rwq_ind_table(context.get(), &shape), "ibv_create_rwq_ind_table");
    init.rwq_ind_tbl = table.get();
  }

  void start() {
    rss = own(ibv_create_qp_ex(context.get(), &init), "ibv_create_qp_ex");
    rule = FlowRequest{}.with_tag(4).on(rss.get());
  }
  int move_first_wq_to(ibv_wq_state state) const {
    ibv_wq_attr attributes{.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state};
    return ibv_modify_wq(wqs.front().get(), &attributes);
  }

  std::array<std::uint8_t, 40> key = kRssVectorKey;
  ibv_qp_init_attr_ex init{
      .qp_type = IBV_QPT_RAW_PACKET,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
      .pd = pd.get(),
      .rx_hash_conf = {
          .rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ, .rx_hash_key_len = 40, .rx_hash_key = key.data()}};
  std::vector<Owned<ibv_wq>> wqs;
  Owned<ibv_rwq_ind_table> table;
  Owned<ibv_qp> rss;
  Owned<ibv_flow> rule;
};

TEST_CASE("RSS sends the frames of the published vectors to the WQs that their hashes name", "[raw]") {
  constexpr unsigned kLogSize = 7;
  const bool is_v6 = GENERATE(false, true);
  RssEnd end{kLogSize};
  end.init.rx_hash_conf.rx_hash_fields_mask =
      (is_v6 ? IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6 : IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4) |
      IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP;
  end.start();
  for (std::size_t slot = 0; slot < end.wqs.size(); ++slot) end.post_receive(slot, end.wqs[slot].get());
  RawEnd sender{0, 0};
  for (const RssVector& vector : kRssVectors) {
    for (const bool is_tcp : {false, true}) {
      const FrameSketch sketch = sketch_of(vector, is_tcp);
      const std::uint32_t hash = is_tcp ? vector.hash_with_ports : vector.hash_of_addresses;
      const std::size_t entry = sketch.is_ipv6() == is_v6 ? hash % (1U << kLogSize) : 0;
      if (sketch.is_ipv6() != is_v6 && is_tcp) continue;
      sender.send(sketch);
      const RawCompletion got = end.next_received();
      REQUIRE(std::tuple{got.id, got.qpn, got.flow_tag} == std::tuple{entry, end.wqs[entry]->wq_num, 4U});
      CHECK(got.frame == sketch.build());
      end.post_receive(entry, end.wqs[entry].get());
    }
  }
}

TEST_CASE("A WQ strips VLAN tags as its flags say, flushes in ERR, and forgets its receives in RESET",
          "[raw]") {
  RssEnd end{0, IBV_WQ_FLAGS_CVLAN_STRIPPING};
  end.start();
  ibv_wq* wq = end.wqs.front().get();
  RawEnd sender{0, 0};
  for (std::size_t slot = 0; slot < 3; ++slot) end.post_receive(slot, wq);
  sender.send({.vlan_tag = 7});
  CHECK(end.next_received().vlan_tag == 7);
  ibv_wq_attr keep_tags{.attr_mask = IBV_WQ_ATTR_FLAGS, .flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING};
  REQUIRE(ibv_modify_wq(wq, &keep_tags) == 0);
  sender.send({.vlan_tag = 7});
  CHECK(end.next_received().frame.size() == 146);

  REQUIRE(end.move_first_wq_to(IBV_WQS_ERR) == 0);
  end.post_receive(3, wq);
  for (const std::uint64_t id : {2U, 3U}) {
    const RawCompletion flushed = end.next_received();
    CHECK(std::pair{flushed.id, flushed.status} == std::pair{id, IBV_WC_WR_FLUSH_ERR});
  }
  CHECK(end.move_first_wq_to(IBV_WQS_RDY) == EINVAL);
  REQUIRE(end.move_first_wq_to(IBV_WQS_RESET) == 0);
  CHECK(end.move_first_wq_to(IBV_WQS_ERR) == EINVAL);
  REQUIRE(end.move_first_wq_to(IBV_WQS_RDY) == 0);
  end.post_receive(4, wq);
  REQUIRE(end.move_first_wq_to(IBV_WQS_RESET) == 0);
  end.post_receive(5, wq);
  REQUIRE(end.move_first_wq_to(IBV_WQS_RDY) == 0);
  sender.send(FrameSketch{});
  CHECK(end.next_received().id == 5);
}

TEST_CASE("A WQ whose CQ overruns raises WQ_FATAL", "[raw]") {
  RssEnd end{0};
  end.start();
  ibv_wq* wq = end.wqs.front().get();
  REQUIRE(ibv_resize_cq(wq->cq, 1) == 0);
  RawEnd sender{0, 0};
  for (std::size_t slot = 0; slot < 2; ++slot) {
    end.post_receive(slot, wq);
    sender.send(FrameSketch{});
  }
  // The CQ's event comes first, and its raw packet QP gets one too.
  for (ibv_async_event event{}; event.event_type != IBV_EVENT_WQ_FATAL; ibv_ack_async_event(&event)) {
    REQUIRE(is_readable(end.context->async_fd, kWaitLimitMs));
    REQUIRE(ibv_get_async_event(end.context.get(), &event) == 0);
    if (event.event_type == IBV_EVENT_WQ_FATAL) CHECK(event.element.wq == wq);
  }
}

TEST_CASE("Bad tables and hash settings are refused, and objects in use stay", "[raw]") {
  RssEnd end{1};
  std::array<ibv_wq*, 4> three{end.wqs[0].get(), end.wqs[1].get(), end.wqs[0].get(), nullptr};
  for (const unsigned log_size : {2U, 12U, 64U}) {
    ibv_rwq_ind_table_init_attr shape{.log_ind_tbl_size = log_size, .ind_tbl = three.data()};
    CHECK(errno_of(ibv_create_rwq_ind_table(end.context.get(), &shape)) == EINVAL);
  }
  const auto refusal = [&](auto change) {
    ibv_qp_init_attr_ex init = end.init;
    change(init, init.rx_hash_conf);
    return errno_of(ibv_create_qp_ex(end.context.get(), &init));
  };
  CHECK(refusal([](auto&, auto& hash) { hash.rx_hash_key_len = 39; }) == EINVAL);
  CHECK(refusal([](auto&, auto& hash) { hash.rx_hash_function = 2; }) == EOPNOTSUPP);
  CHECK(refusal([](auto&, auto& hash) { hash.rx_hash_fields_mask = IBV_RX_HASH_IPSEC_SPI; }) == EOPNOTSUPP);
  CHECK(refusal([](auto&, auto& hash) {
          hash.rx_hash_fields_mask = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV6;
        }) == EINVAL);
  CHECK(refusal([](auto& init, auto&) { init.rwq_ind_tbl = nullptr; }) == EINVAL);
  CHECK(refusal([&](auto& init, auto&) { init.recv_cq = end.qp->recv_cq; }) == EINVAL);

  end.start();
  ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .port_num = 1};
  CHECK(ibv_modify_qp(end.rss.get(), &attributes, IBV_QP_STATE | IBV_QP_PORT) == EOPNOTSUPP);
  ibv_send_wr send{.opcode = IBV_WR_SEND};
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(end.rss.get(), &send, &refused) == EINVAL);
  CHECK(ibv_destroy_wq(end.wqs[0].get()) == EBUSY);
  CHECK(ibv_destroy_rwq_ind_table(end.table.get()) == EBUSY);
  CHECK(ibv_destroy_qp(end.rss.get()) == EBUSY);
}

}  // namespace
}  // namespace rocemu::test
