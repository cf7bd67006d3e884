// What the library says of a verb that is refused or hangs. These run with ROCEMU_LOG=info.
#include <future>

#include "tests/client/verbs/fixture.hpp"
#include "tests/support/captured_log.hpp"

namespace rocemu::test {
namespace {

/// Posts until the queue is full, and returns the reason that is given.
template <typename Post>
std::string fill_queue(Post post) {
  CapturedLog log;
  int error = 0;
  while (error == 0) error = post();
  CHECK(error == ENOMEM);
  return log.take();
}

/// Returns what `verb` says while it hangs. `release` must end that.
template <typename Verb, typename Release>
std::string explanation_of_hang(Verb verb, Release release) {
  CapturedLog log;
  auto result = std::async(std::launch::async, verb);
  const std::string line = log.await_line();
  release();
  CHECK(result.get() == 0);
  return line;
}

TEST_CASE("A full send queue is explained by what keeps it full", "[.log]") {
  const Pair pair{{.send_operations = IBV_QP_EX_WITH_SEND}};
  ibv_send_wr request = pair.request(IBV_WR_RDMA_WRITE);
  const auto post = [&] { return pair.a.post(request); };
  SECTION("nothing is signalled") {
    request.send_flags = 0;
    CHECK_THAT(fill_queue(post), has_text("(max_send_wr is 16): none of its requests is signalled"));
  }
  SECTION("completions are not polled") {
    REQUIRE(ibv_req_notify_cq(pair.a.cq.get(), 0) == 0);
    REQUIRE(post() == 0);
    REQUIRE(is_readable(pair.a.channel->fd, kWaitLimitMs));
    request.send_flags = 0;
    CHECK_THAT(fill_queue(post), has_text("has not polled 1 completion\n"));
  }
  SECTION("the peer has no receive") {
    request.opcode = IBV_WR_SEND;
    CHECK_THAT(fill_queue(post), has_text("have not completed yet"));
  }
  SECTION("the QP is paused") {
    REQUIRE(pair.a.move_to(IBV_QPS_SQD) == 0);
    CHECK_THAT(fill_queue(post), has_text("the QP is in SQD"));
  }
  SECTION("one batch is too long") {
    const auto post_batch = [qp = ibv_qp_to_qp_ex(pair.a.qp.get())] {
      ibv_wr_start(qp);
      for (int count = 0; count < 17; ++count) ibv_wr_send(qp);
      return ibv_wr_complete(qp);
    };
    CHECK_THAT(fill_queue(post_batch), has_text("this one batch is longer"));
  }
}

TEST_CASE("A full receive queue or SRQ is explained by what keeps it full", "[.log]") {
  const bool is_shared = GENERATE(false, true);
  const Pair pair{{.type = is_shared ? IBV_QPT_XRC_SEND : IBV_QPT_RC}};
  const auto post = [&] { return pair.b.post_receive(1, {}); };
  CHECK_THAT(fill_queue(post), has_text(is_shared ? "SRQ is full (max_wr is 16)" : "(max_recv_wr is 16)") &&
                                   has_text("still waiting for messages"));
  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
  REQUIRE(is_readable(pair.b.channel->fd, kWaitLimitMs));
  CHECK_THAT(fill_queue(post), has_text("has not polled 1 completion\n"));
}

TEST_CASE("A failed verb gives the values at fault, and names the objects in the way", "[.log]") {
  const Pair pair;
  const End& a = pair.a;
  CapturedLog log;
  CHECK(a.post(pair.request(IBV_WR_SEND), std::vector(5, a.at(0, 1))) == ENOMEM);
  CHECK_THAT(log.take(), has_text("max_send_sge: 5, and the most is 4"));

  const std::string qp = "1 QP (qp_num " + std::to_string(a.qp->qp_num) + ")";
  CHECK(ibv_dealloc_pd(a.pd.get()) == EBUSY);
  CHECK_THAT(log.take(), has_text("used by " + qp + ", 1 address handle, 1 memory region\n"));
  CHECK(ibv_destroy_cq(a.cq.get()) == EBUSY);
  CHECK_THAT(log.take(), has_text("the CQ is still used by " + qp));
  CHECK(ibv_destroy_comp_channel(a.channel.get()) == EBUSY);
  CHECK_THAT(log.take(), has_text("used by 1 CQ\n"));

  ibv_qp_init_attr init = pair.b.qp_init();
  CHECK(errno_of(ibv_create_qp(a.pd.get(), &init)) == EINVAL);
  CHECK_THAT(log.take(), has_text("send_cq is of another device: rocemu1, and not rocemu0"));
  CHECK(errno_of(ibv_create_qp(End{1, {}}.pd.get(), &init)) == EINVAL);
  CHECK_THAT(log.take(), has_text("a second ibv_open_device of rocemu1"));
}

TEST_CASE("A probe for a feature logs nothing", "[.log]") {
  const End end{0, {}};
  CapturedLog log;
  ibv_ece ece{};
  CHECK(ibv_query_ece(end.qp.get(), &ece) == EOPNOTSUPP);
  CHECK(ibv_set_ece(end.qp.get(), &ece) == EOPNOTSUPP);
  CHECK(errno_of(ibv_reg_dmabuf_mr(end.pd.get(), 0, 4096, 0, -1, 0)) == EBADF);
  ibv_qp_init_attr search = end.qp_init();
  search.cap = {.max_send_wr = 1, .max_inline_data = 2048};
  CHECK(errno_of(ibv_create_qp(end.pd.get(), &search)) == EINVAL);
  CHECK(log.take().empty());
}

TEST_CASE("A verb that hangs says which call the program has left out", "[.log]") {
  Pair pair{{.send_operations = IBV_QP_EX_WITH_SEND}};
  End& a = pair.a;
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  const auto get_event = [&] { return ibv_get_cq_event(a.channel.get(), &cq, &cq_context); };
  SECTION("ibv_req_notify_cq, and then ibv_ack_cq_events") {
    REQUIRE(a.post(pair.request(IBV_WR_RDMA_WRITE)) == 0);
    const auto arm = [&] {
      ibv_req_notify_cq(a.cq.get(), 0);
      a.post(pair.request(IBV_WR_RDMA_WRITE));
    };
    CHECK_THAT(explanation_of_hang(get_event, arm), has_text("a CQ holds 1 completion and is not armed"));
    a.qp.reset();
    CHECK_THAT(
        explanation_of_hang([&] { return ibv_destroy_cq(a.cq.release()); },
                            [&] { ibv_ack_cq_events(cq, 1); }),
        has_text("ibv_destroy_cq is waiting: the program has not called ibv_ack_cq_events for 1 event"));
  }
  SECTION("ibv_ack_async_event, until which the QP can be used") {
    pair.transfer(IBV_WR_RDMA_WRITE, 0, 0, 1, IBV_WC_REM_ACCESS_ERR);
    ibv_async_event event{};
    REQUIRE(ibv_get_async_event(pair.b.context.get(), &event) == 0);
    const auto handle = [&] {
      ibv_qp_attr attributes{};
      ibv_qp_init_attr init{};
      CHECK((ibv_query_qp(event.element.qp, &attributes, IBV_QP_STATE, &init) == 0 &&
             attributes.qp_state == IBV_QPS_ERR));
      ibv_ack_async_event(&event);
    };
    CHECK_THAT(explanation_of_hang([&] { return ibv_destroy_qp(pair.b.qp.release()); }, handle),
               has_text("ibv_destroy_qp is waiting: the program has not called ibv_ack_async_event"));
  }
  SECTION("ibv_wr_complete") {
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp.get());
    ibv_wr_start(qp);
    CHECK_THAT(explanation_of_hang([&] { return a.post(pair.request(IBV_WR_RDMA_WRITE)); },
                                   [&] { ibv_wr_abort(qp); }),
               has_text("has had no ibv_wr_complete"));
  }
}

}  // namespace
}  // namespace rocemu::test
