// CQs and SRQs: sharing, resizing, their events, and timestamps.
#include <future>
#include <tuple>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

/// Gives the second end a new QP, on an SRQ of that size.
void share_receives(Pair& pair, std::uint32_t depth) {
  ibv_srq_init_attr srq_init{.attr = {.max_wr = depth, .max_sge = 1}};
  if (!pair.b.srq) pair.b.srq = own(ibv_create_srq(pair.b.pd.get(), &srq_init), "ibv_create_srq");
  ibv_qp_init_attr init = pair.b.qp_init();
  init.srq = pair.b.srq.get();
  pair.b.qp = own(ibv_create_qp(pair.b.pd.get(), &init), "ibv_create_qp");
  pair.reconnect();
}

void send_empty(const Pair& pair) {
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
  pair.a.expect(1);
}

int modify_srq(const End& end, ibv_srq_attr attributes, int mask) {
  return ibv_modify_srq(end.srq.get(), &attributes, mask);
}

ibv_srq_attr query_srq(const End& end) {
  ibv_srq_attr attributes{};
  REQUIRE(ibv_query_srq(end.srq.get(), &attributes) == 0);
  return attributes;
}

TEST_CASE("QPs share the receives of an SRQ") {
  Pair pair;
  share_receives(pair, 2);
  REQUIRE(pair.b.post_receive(10, {}) == 0);
  for (std::uint64_t id = 10; id < 15; ++id) {
    share_receives(pair, 2);
    CHECK(pair.b.post_receive(id + 1, {}) == 0);
    CHECK(pair.b.post_receive(99, {}) == ENOMEM);
    send_empty(pair);
    CHECK(pair.b.expect(id).qp_num == pair.b.qp->qp_num);
  }
  ibv_recv_wr own_receive{};
  ibv_recv_wr* refused = nullptr;
  CHECK(ibv_post_recv(pair.b.qp.get(), &own_receive, &refused) == EINVAL);
  CHECK(ibv_destroy_srq(pair.b.srq.get()) == EBUSY);
  CHECK(pair.b.move_to(IBV_QPS_ERR) == 0);
  pair.b.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  CHECK(pair.b.cq_is_empty());
}

TEST_CASE("An armed SRQ raises one event when it runs low") {
  Pair pair;
  share_receives(pair, 4);
  for (std::uint64_t id = 0; id < 4; ++id) REQUIRE(pair.b.post_receive(id, {}) == 0);
  CHECK(modify_srq(pair.b, {.srq_limit = 5}, IBV_SRQ_LIMIT) == EINVAL);
  REQUIRE(modify_srq(pair.b, {.srq_limit = 3}, IBV_SRQ_LIMIT) == 0);
  send_empty(pair);
  CHECK_FALSE(pair.b.has_event());
  CHECK(query_srq(pair.b).srq_limit == 3);

  send_empty(pair);
  const ibv_async_event event = pair.b.next_event();
  CHECK(std::pair{event.event_type, event.element.srq} ==
        std::pair{IBV_EVENT_SRQ_LIMIT_REACHED, pair.b.srq.get()});
  CHECK(query_srq(pair.b).srq_limit == 0);
  send_empty(pair);
  CHECK_FALSE(pair.b.has_event());
}

TEST_CASE("An SRQ keeps its receives in order when it is resized, and does not shrink below them") {
  Pair pair;
  share_receives(pair, 4);
  std::uint64_t posted = 0;
  std::uint64_t received = 0;
  const auto fill = [&] {
    while (pair.b.post_receive(posted, {}) == 0) ++posted;
    return posted - received;
  };
  const auto leave = [&](std::uint64_t left) {
    for (; posted - received > left; ++received) {
      send_empty(pair);
      pair.b.expect(received);
    }
  };
  CHECK(fill() == 4);
  leave(3);
  REQUIRE(modify_srq(pair.b, {.max_wr = 16}, IBV_SRQ_MAX_WR) == 0);
  CHECK(fill() == 16);
  CHECK(modify_srq(pair.b, {.max_wr = 8}, IBV_SRQ_MAX_WR) == EINVAL);
  CHECK(modify_srq(pair.b, {.max_wr = UINT32_MAX}, IBV_SRQ_MAX_WR) == EINVAL);
  CHECK(query_srq(pair.b).max_wr == 16);
  leave(1);
  REQUIRE(modify_srq(pair.b, {.max_wr = 2}, IBV_SRQ_MAX_WR) == 0);
  CHECK(fill() == 2);
  leave(0);
}

TEST_CASE("A CQ that is resized under traffic loses nothing and keeps its order") {
  constexpr std::uint64_t kWrites = 20'000;
  const Pair pair;
  std::atomic<bool> is_done = false;
  auto resizes = std::async(std::launch::async, [&] {
    int count = 0;
    while ((count < 10 || !is_done) && ibv_resize_cq(pair.a.cq.get(), 16 << (count % 5)) == 0) ++count;
    return is_done ? count : 0;
  });
  std::uint64_t completed = 0;
  for (std::uint64_t posted = 0; completed < kWrites; ++completed) {
    while (posted < kWrites && pair.a.post(pair.request(IBV_WR_RDMA_WRITE, 0, posted)) == 0) ++posted;
    const ibv_wc completion = await_completions(pair.a.cq.get(), 1).front();
    if (completion.wr_id != completed || completion.status != IBV_WC_SUCCESS) break;
  }
  is_done = true;
  CHECK(completed == kWrites);
  CHECK(resizes.get() >= 10);
}

TEST_CASE("A CQ does not shrink below what it holds, and stays armed through a resize") {
  const Pair pair;
  for (std::uint64_t id = 0; id < 3; ++id) {
    REQUIRE(pair.b.post_receive(id, {}) == 0);
    send_empty(pair);
  }
  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
  CHECK(ibv_resize_cq(pair.b.cq.get(), 2) == EINVAL);
  CHECK(ibv_resize_cq(pair.b.cq.get(), 0) == EINVAL);
  CHECK(ibv_resize_cq(pair.b.cq.get(), 3) == 0);
  CHECK(pair.b.cq->cqe == 4);
  for (std::uint64_t id = 0; id < 3; ++id) pair.b.expect(id);
  pair.deliver();
  CHECK(is_readable(pair.b.channel->fd, kWaitLimitMs));
}

TEST_CASE("A moderated CQ raises its event once the period has passed") {
  const Pair pair;
  ibv_modify_cq_attr moderation{.attr_mask = IBV_CQ_ATTR_MODERATE,
                                .moderate = {.cq_count = 100, .cq_period = 20'000}};
  REQUIRE(ibv_modify_cq(pair.b.cq.get(), &moderation) == 0);
  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
  const auto start = std::chrono::steady_clock::now();
  pair.deliver();
  REQUIRE(is_readable(pair.b.channel->fd, kWaitLimitMs));
  CHECK(std::chrono::steady_clock::now() - start >= std::chrono::milliseconds{19});
  moderation.attr_mask = 2;
  CHECK(ibv_modify_cq(pair.b.cq.get(), &moderation) == EINVAL);
}

TEST_CASE("A completion's timestamps lie between the post and the poll, on either clock") {
  Pair pair;
  ibv_cq_init_attr_ex cq_init{.cqe = 4,
                              .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                          IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
  ibv_cq_ex* cq = ibv_create_cq_ex(pair.b.context.get(), &cq_init);
  REQUIRE(cq != nullptr);
  pair.b.qp.reset();
  pair.b.cq.reset(ibv_cq_ex_to_cq(cq));
  share_receives(pair, 1);
  const auto clocks = [&] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    REQUIRE(ibv_query_rt_values_ex(pair.b.context.get(), &values) == 0);
    const std::chrono::nanoseconds wall = std::chrono::system_clock::now().time_since_epoch();
    return std::array{static_cast<std::uint64_t>(values.raw_clock.tv_nsec),
                      static_cast<std::uint64_t>(wall.count())};
  };
  ibv_poll_cq_attr poll{};
  CHECK(ibv_start_poll(cq, &poll) == ENOENT);
  const std::array before = clocks();
  REQUIRE(pair.b.post_receive(2, {}) == 0);
  send_empty(pair);
  REQUIRE(ibv_start_poll(cq, &poll) == 0);
  const std::array stamps{ibv_wc_read_completion_ts(cq), ibv_wc_read_completion_wallclock_ns(cq)};
  CHECK(std::tuple{cq->wr_id, cq->status, ibv_wc_read_opcode(cq)} ==
        std::tuple{2U, IBV_WC_SUCCESS, IBV_WC_RECV});
  CHECK(ibv_next_poll(cq) == ENOENT);
  ibv_end_poll(cq);
  const std::array after = clocks();
  for (std::size_t clock = 0; clock < stamps.size(); ++clock)
    CHECK(std::clamp(stamps.at(clock), before.at(clock), after.at(clock)) == stamps.at(clock));
}

}  // namespace
}  // namespace rocemu::test
