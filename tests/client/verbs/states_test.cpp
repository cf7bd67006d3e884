// The QP state machine.
#include <tuple>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

constexpr std::array kEveryState{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                 IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};

/// A row for the state that a QP is in, and a column for the one that it is asked to enter, both in the order
/// above.
constexpr std::array<std::string_view, kEveryState.size()> kAllowed{
    "yy.....",  // RESET
    "yyy...y",  // INIT
    "y..y..y",  // RTR
    "y..yy.y",  // RTS
    "y..yy.y",  // SQD
    "y..y..y",  // SQE
    "y.....y",  // ERR
};

bool can_be_in(ibv_qp_state state, ibv_qp_type type) {
  return state != IBV_QPS_SQE || type == IBV_QPT_UC || type == IBV_QPT_UD;
}

TEST_CASE("A QP of each transport changes state only as the table allows") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV);
  const ibv_qp_state from = GENERATE_COPY(
      filter([=](ibv_qp_state state) { return can_be_in(state, type); }, from_range(kEveryState)));
  const End end{0, {.type = type}};
  for (const ibv_qp_state to : kEveryState) {
    CAPTURE(type, from, to);
    REQUIRE(end.move_to(IBV_QPS_RESET) == 0);
    end.bring_to(from);
    const bool is_allowed = kAllowed.at(from).at(to) == 'y';
    const bool advances = to == from + 1;
    const Transition step = transition_to(to, type, address_of(end.qp.get(), {}), {});
    if (!is_allowed) CHECK(end.modify(step.attributes, step.mask) == EINVAL);
    CHECK(end.modify(step.attributes, advances ? step.mask : IBV_QP_STATE) == (is_allowed ? 0 : EINVAL));
    CHECK(end.state() == (is_allowed ? to : from));
  }
  CHECK_FALSE(end.has_event());
}

TEST_CASE("A QP that is reset from any state can be used again") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND);
  const Pair pair{{.type = type}};
  for (const ibv_qp_state state : kEveryState) {
    CAPTURE(type, state);
    if (!can_be_in(state, type)) continue;
    for (const End* end : {&pair.a, &pair.b}) {
      REQUIRE(end->move_to(IBV_QPS_RESET) == 0);
      end->bring_to(state);
    }
    pair.reconnect();
    pair.deliver();
  }
}

TEST_CASE("A drained QP says so, holds new work, still receives, and can be changed") {
  const Pair pair{{.type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND)}};
  for (const End* end : {&pair.a, &pair.b}) {
    REQUIRE(end->modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                        IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
    end->expect_event(IBV_EVENT_SQ_DRAINED);
  }
  REQUIRE(pair.b.post_receive(2, {pair.b.at(0, kGrhSize)}) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
  REQUIRE(pair.a.modify({.pkey_index = 1}, IBV_QP_PKEY_INDEX) == 0);
  const ibv_qp_attr drained = pair.a.query();
  CHECK(std::tuple{drained.qp_state, drained.sq_draining, drained.pkey_index, drained.sq_psn} ==
        std::tuple{IBV_QPS_SQD, 0, 1, 0U});
  CHECK(pair.a.cq_is_empty());

  REQUIRE(pair.a.move_to(IBV_QPS_RTS) == 0);
  pair.a.expect(1);
  pair.b.expect(2);
  CHECK(pair.a.modify({.pkey_index = 0}, IBV_QP_PKEY_INDEX) == EINVAL);
}

TEST_CASE("A failed send on UC or UD flushes only the sends, until the QP is taken back to RTS") {
  const Pair pair{{.type = GENERATE(IBV_QPT_UC, IBV_QPT_UD)}};
  REQUIRE(pair.a.post_receive(7, {pair.a.at(0, kGrhSize)}) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {pair.a.at(pair.a.memory.size(), 1)}) == 0);
  pair.a.expect(1, IBV_WC_LOC_PROT_ERR);
  CHECK(pair.a.state() == IBV_QPS_SQE);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND, 0, 2)) == 0);
  pair.a.expect(2, IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.a.cq_is_empty());

  REQUIRE(pair.a.move_to(IBV_QPS_RTS) == 0);
  pair.deliver();
  CHECK_FALSE(pair.a.has_event());
}

TEST_CASE("A transition needs each of its attributes, and takes no foreign one") {
  const End end{0, {.type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)}};
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    Transition step = transition_to(next, end.settings.type, address_of(end.qp.get(), {}), {});
    for (int bit = 2; bit <= IBV_QP_DEST_QPN; bit *= 2) {
      if ((step.mask & bit) != 0)
        CHECK(ibv_modify_qp(end.qp.get(), &step.attributes, step.mask & ~bit) == EINVAL);
    }
    const int foreign = end.settings.type == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
    CHECK(ibv_modify_qp(end.qp.get(), &step.attributes, step.mask | foreign) == EINVAL);
    REQUIRE(ibv_modify_qp(end.qp.get(), &step.attributes, step.mask) == 0);
  }
}

TEST_CASE("A bad attribute value is refused, and changes nothing") {
  using Spoil = void (*)(ibv_qp_attr&);
  const auto [state, error, spoil] = GENERATE(table<ibv_qp_state, int, Spoil>({
      {IBV_QPS_INIT, EINVAL, [](ibv_qp_attr& a) { a.port_num = 2; }},
      {IBV_QPS_INIT, EINVAL, [](ibv_qp_attr& a) { a.pkey_index = 2; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.ah_attr.is_global = 0; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.ah_attr.grh.sgid_index = 3; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.ah_attr.grh.sgid_index = 2; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.ah_attr.grh.dgid = {}; }},
      {IBV_QPS_RTR, ETIMEDOUT, [](ibv_qp_attr& a) { a.ah_attr.grh.dgid.raw[15] = 200; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.path_mtu = {}; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.dest_qp_num = 1 << 24; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.min_rnr_timer = 32; }},
      {IBV_QPS_RTR, EINVAL, [](ibv_qp_attr& a) { a.max_dest_rd_atomic = 129; }},
      {IBV_QPS_RTS, EINVAL, [](ibv_qp_attr& a) { a.max_rd_atomic = 129; }},
      {IBV_QPS_RTS, EINVAL, [](ibv_qp_attr& a) { a.timeout = 32; }},
      {IBV_QPS_RTS, EINVAL, [](ibv_qp_attr& a) { a.retry_cnt = 8; }},
      {IBV_QPS_RTS, EINVAL, [](ibv_qp_attr& a) { a.rnr_retry = 8; }},
  }));
  const End end{0, {}};
  const auto before = static_cast<ibv_qp_state>(state - 1);
  end.bring_to(before);
  Transition step = transition_to(state, IBV_QPT_RC, address_of(end.qp.get(), {}), {});
  spoil(step.attributes);
  CHECK(ibv_modify_qp(end.qp.get(), &step.attributes, step.mask) == error);
  CHECK(end.state() == before);
}

TEST_CASE("Querying a QP returns what was set, and the live PSNs") {
  const Pair pair{
      {.link = {
           .mtu = IBV_MTU_512, .first_psn = 70, .timeout = 18, .retry_count = 3, .reads_and_atomics = 5}}};
  pair.deliver();
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  REQUIRE(ibv_query_qp(pair.a.qp.get(), &attributes, ~0, &init) == 0);
  CHECK(std::tuple{attributes.path_mtu, attributes.sq_psn, attributes.rq_psn, attributes.dest_qp_num} ==
        std::tuple{IBV_MTU_512, 71U, 70U, pair.b.qp->qp_num});
  CHECK(std::tuple{attributes.timeout, attributes.retry_cnt, attributes.max_rd_atomic} ==
        std::tuple{18, 3, 5});
  CHECK(attributes.ah_attr.grh.dgid.global.interface_id ==
        address_of(pair.b.qp.get(), {}).gid.global.interface_id);
  CHECK(init.cap.max_inline_data >= 600);
  CHECK(init.send_cq == pair.a.cq.get());
}

}  // namespace
}  // namespace rocemu::test
