// Two ports, migration between them, partitions and rates.
#include <tuple>

#include "emulator/abi/admin.hpp"
#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

void set_link(const End& end, std::uint32_t port, bool is_up) {
  os::ControlClient{os::socket_path_from_environment()}.call(abi::SetLink{
      .guid = be64toh(ibv_get_device_guid(end.context->device)), .port = port, .is_up = is_up ? 1U : 0U});
  const ibv_async_event event = end.next_event();
  REQUIRE(event.event_type == (is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR));
  REQUIRE(event.element.port_num == static_cast<int>(port));
}

int load_alternate(const End& end, const End& peer, std::uint8_t port, std::uint8_t peer_port) {
  return end.modify(
      {.path_mig_state = IBV_MIG_REARM,
       .alt_ah_attr = path_to(address_of(peer.qp.get(), {.port = peer_port}).gid, {.port = port}),
       .alt_port_num = port,
       .alt_timeout = end.settings.link.timeout},
      IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

void arm(const Pair& pair, std::uint8_t port) {
  REQUIRE(load_alternate(pair.a, pair.b, port, port) == 0);
  REQUIRE(load_alternate(pair.b, pair.a, port, port) == 0);
  // Only a responder can speak unasked, and XRC has one at just one end.
  if (pair.a.settings.type == IBV_QPT_XRC_SEND) pair.deliver();
  wait_until([&] {
    return pair.a.query().path_mig_state == IBV_MIG_ARMED && pair.b.query().path_mig_state == IBV_MIG_ARMED;
  });
}

void expect_migration(const Pair& pair, std::uint8_t port) {
  for (const End* end : {&pair.a, &pair.b}) {
    end->expect_event(IBV_EVENT_PATH_MIG);
    const ibv_qp_attr live = end->query();
    CHECK(std::tuple{live.qp_state, live.path_mig_state, live.port_num, live.ah_attr.port_num} ==
          std::tuple{IBV_QPS_RTS, IBV_MIG_MIGRATED, port, port});
  }
}

TEST_CASE("Each port has its own addresses and its own link", "[.two-ports]") {
  const Pair second{{.type = GENERATE(IBV_QPT_RC, IBV_QPT_UD), .link = {.port = 2}}};
  ibv_context* context = second.b.context.get();
  CHECK(describe(wire::IpAddress{std::bit_cast<abi::Gid>(address_of(second.b.qp.get(), {.port = 2}).gid)}) ==
        "127.77.1.2");
  set_link(second.b, 1, false);
  CHECK(std::pair{query_port(context, 1).state, query_port(context, 2).state} ==
        std::pair{IBV_PORT_DOWN, IBV_PORT_ACTIVE});
  second.deliver();
  set_link(second.b, 1, true);
  CHECK_THROWS(query_port(context, 3));
}

TEST_CASE("A connection migrates when it is asked to, and back again once it is re-armed", "[.two-ports]") {
  const Pair pair{{.type = GENERATE(IBV_QPT_RC, IBV_QPT_XRC_SEND)}};
  for (const std::uint8_t port : std::array<std::uint8_t, 3>{2, 1, 2}) {
    arm(pair, port);
    pair.deliver();
    REQUIRE(pair.a.modify({.path_mig_state = IBV_MIG_MIGRATED}, IBV_QP_PATH_MIG_STATE) == 0);
    pair.deliver();
    expect_migration(pair, port);
  }
}

TEST_CASE("Work in progress rides through a cut path with nothing lost or done twice", "[.two-ports]") {
  constexpr std::size_t kChunk = 1 << 20;
  constexpr std::uint64_t kRounds = 8;
  Pair pair{{.link = {.timeout = 12, .retry_count = 3}, .memory_size = (kRounds + 1) * kChunk}};
  arm(pair, 2);
  fill_pattern(pair.a.memory, 1);
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    ibv_send_wr add = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD, kRounds * kChunk, (2 * round) + 1);
    add.wr.atomic.compare_add = 1;
    REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE, round * kChunk, 2 * round),
                        {pair.a.at(round * kChunk, kChunk)}) == 0);
    REQUIRE(pair.a.post(add, {pair.a.at(kRounds * kChunk, 8)}) == 0);
    if (round == kRounds / 2) set_link(pair.b, 1, false);
  }
  for (std::uint64_t id = 0; id < 2 * kRounds; ++id) pair.a.expect(id);
  expect_migration(pair, 2);
  CHECK(has_pattern(pair.b.bytes(0, kRounds * kChunk), 1));
  CHECK(pair.b.word(kRounds * kChunk) == kRounds);
  set_link(pair.b, 1, true);
}

TEST_CASE("A migration to a path that the peer does not expect is an error there", "[.two-ports]") {
  const Pair pair{{.link = {.timeout = 10}}};
  arm(pair, 2);
  REQUIRE(load_alternate(pair.a, pair.b, 2, 1) == 0);
  wait_until([&] {
    pair.deliver();
    return pair.a.query().path_mig_state == IBV_MIG_ARMED;
  });
  REQUIRE(pair.a.modify({.path_mig_state = IBV_MIG_MIGRATED}, IBV_QP_PATH_MIG_STATE) == 0);
  pair.a.expect_event(IBV_EVENT_PATH_MIG);
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.mr->rkey, 1, IBV_WC_RETRY_EXC_ERR);
  pair.b.expect_event(IBV_EVENT_PATH_MIG_ERR);
  CHECK(pair.b.query().port_num == 1);
  CHECK_FALSE(pair.b.has_event());
}

TEST_CASE("An alternate path needs a port that exists, and arming needs an alternate path") {
  const Pair pair;
  CHECK(pair.a.modify({.path_mig_state = IBV_MIG_REARM}, IBV_QP_PATH_MIG_STATE) == EINVAL);
  CHECK(load_alternate(pair.a, pair.b, 3, 1) == EINVAL);
  const Pair datagrams{{.type = IBV_QPT_UD}};
  CHECK(load_alternate(datagrams.a, datagrams.b, 1, 1) == EINVAL);
  CHECK(pair.a.query().path_mig_state == IBV_MIG_MIGRATED);
  pair.deliver();
}

// The daemon's options have added 0x8001 behind 0xffff and 0x7fff.
TEST_CASE("Two QPs talk only in one partition, and only if one of them is a full member", "[.two-ports]") {
  const auto [sender, receiver, may_talk] = GENERATE(table<std::uint16_t, std::uint16_t, bool>(
      {{0, 1, true}, {1, 0, true}, {2, 2, true}, {1, 1, false}, {0, 2, false}}));
  const Pair pair{{.link = {.timeout = 10, .retry_count = 7}}};
  for (const auto& [end, index] : {std::pair{&pair.a, sender}, std::pair{&pair.b, receiver}}) {
    REQUIRE(end->move_to(IBV_QPS_SQD) == 0);
    REQUIRE(end->modify({.pkey_index = index}, IBV_QP_PKEY_INDEX) == 0);
    REQUIRE(end->move_to(IBV_QPS_RTS) == 0);
  }
  const std::uint32_t violations = query_port(pair.b.context.get()).bad_pkey_cntr;
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.mr->rkey, 1,
                may_talk ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
  CHECK(query_port(pair.b.context.get()).bad_pkey_cntr - violations == (may_talk ? 0 : 8));
  CHECK(ibv_get_pkey_index(pair.a.context.get(), 2, htobe16(0x8001)) == 2);
}

TEST_CASE("A QP with a rate limit takes at least as long as its data needs") {
  constexpr std::size_t kBytes = 50'000;
  const Pair pair;
  ibv_qp_rate_limit_attr limit{.rate_limit = 8000};
  REQUIRE(ibv_modify_qp_rate_limit(pair.a.qp.get(), &limit) == 0);
  CHECK(pair.a.query().rate_limit == 8000);
  const auto start = std::chrono::steady_clock::now();
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.mr->rkey, kBytes);
  CHECK(std::chrono::steady_clock::now() - start >= std::chrono::microseconds{kBytes * 9 / 10});
  limit.rate_limit = UINT32_MAX;
  CHECK(ibv_modify_qp_rate_limit(pair.a.qp.get(), &limit) == EINVAL);
}

}  // namespace
}  // namespace rocemu::test
