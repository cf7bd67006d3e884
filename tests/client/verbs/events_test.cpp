// Completion channels and asynchronous events.
#include <fcntl.h>
#include <sys/time.h>

#include <csignal>
#include <future>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

int get_cq_event(const End& end) {
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  if (ibv_get_cq_event(end.channel.get(), &cq, &cq_context) != 0) return errno;
  ibv_ack_cq_events(cq, 1);
  return cq_context == &end ? 0 : -1;
}

TEST_CASE("A channel is readable for exactly one event after each arming") {
  const Pair pair{{.type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)}};
  const End& b = pair.b;
  // The event follows its completion, and a control request is answered after both.
  const auto has_event = [&] { return b.state() == IBV_QPS_RTS && is_readable(b.channel->fd); };
  pair.deliver();
  REQUIRE(ibv_req_notify_cq(b.cq.get(), 0) == 0);
  CHECK_FALSE(has_event());
  pair.deliver();
  pair.deliver();
  CHECK(get_cq_event(b) == 0);
  CHECK_FALSE(has_event());

  REQUIRE(ibv_req_notify_cq(b.cq.get(), 1) == 0);
  pair.deliver();
  CHECK_FALSE(has_event());
  pair.deliver(IBV_SEND_SOLICITED);
  CHECK(has_event());
  CHECK(get_cq_event(b) == 0);
}

TEST_CASE("More events than a socket holds all arrive") {
  constexpr int kEvents = 1500;
  const Pair pair;
  for (int i = 0; i < kEvents; ++i) {
    REQUIRE(ibv_req_notify_cq(pair.a.cq.get(), 0) == 0);
    pair.deliver();
  }
  for (int i = 0; i < kEvents; ++i) REQUIRE(get_cq_event(pair.a) == 0);
  CHECK_FALSE(is_readable(pair.a.channel->fd));
}

TEST_CASE("Waits obey O_NONBLOCK, signals and thread cancellation") {
  End end{0, {}};
  ibv_async_event event{};
  SECTION("O_NONBLOCK") {
    for (const int descriptor : {end.channel->fd, end.context->async_fd})
      REQUIRE(fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0);
    CHECK(get_cq_event(end) == EAGAIN);
    CHECK((ibv_get_async_event(end.context.get(), &event) == -1 && errno == EAGAIN));
  }
  SECTION("signals") {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    REQUIRE(sigaction(SIGALRM, &action, nullptr) == 0);
    ualarm(1000, 1000);
    const int from_channel = get_cq_event(end);
    const int from_device = ibv_get_async_event(end.context.get(), &event) == 0 ? 0 : errno;
    ualarm(0, 0);
    CHECK(std::pair{from_channel, from_device} == std::pair{EINTR, EINTR});
  }
  SECTION("cancellation") {
    const auto wait_for_ever = [](void* argument) -> void* {
      const End& waiter = *static_cast<End*>(argument);
      waiter.state();  // A control request must finish, although the cancellation may be pending.
      get_cq_event(waiter);
      return nullptr;
    };
    pthread_t thread{};
    void* result = nullptr;
    REQUIRE(pthread_create(&thread, nullptr, wait_for_ever, &end) == 0);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    CHECK(result == PTHREAD_CANCELED);
    CHECK(end.state() == IBV_QPS_RESET);
  }
}

TEST_CASE("Destroying an object takes back its unread events") {
  Pair pair;
  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
  REQUIRE(pair.b.post_receive(1, {}) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1), {pair.a.at(0, 8)}) == 0);
  pair.a.expect(1, IBV_WC_REM_INV_REQ_ERR);
  REQUIRE(is_readable(pair.b.context->async_fd));
  REQUIRE(is_readable(pair.b.channel->fd));

  pair.b.qp.reset();
  CHECK_FALSE(is_readable(pair.b.context->async_fd));
  pair.b.cq.reset();
  CHECK_FALSE(is_readable(pair.b.channel->fd));
}

TEST_CASE("Destroying an object waits until its events are acknowledged") {
  Pair pair;
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE, pair.b.memory.size()), {pair.a.at(0, 8)}) == 0);
  ibv_async_event event{};
  REQUIRE(ibv_get_async_event(pair.b.context.get(), &event) == 0);

  std::future<int> destroyed = std::async(std::launch::async, ibv_destroy_qp, pair.b.qp.release());
  CHECK(destroyed.wait_for(std::chrono::milliseconds{50}) == std::future_status::timeout);
  ibv_ack_async_event(&event);
  CHECK(destroyed.get() == 0);
}

TEST_CASE("A wait ends with an error if its channel or device is closed, and harms nothing else") {
  const Pair pair;
  auto context = open_device(0);
  auto channel = own(ibv_create_comp_channel(pair.a.context.get()), "ibv_create_comp_channel");
  std::atomic<pid_t> waiter = 0;
  const bool on_channel = GENERATE(false, true);
  auto result = std::async(std::launch::async, [&, device = context.get(), events = channel.get()] {
    ibv_async_event event{};
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    waiter = gettid();
    return (on_channel ? ibv_get_cq_event(events, &cq, &cq_context) : ibv_get_async_event(device, &event)) ==
                   0
               ? 0
               : errno;
  });
  wait_until([&] { return waiter != 0 && scheduling_state(waiter) == 'S'; });

  on_channel ? channel.reset() : context.reset();
  CHECK(result.get() == EBADF);
  pair.deliver();
}

TEST_CASE("A CQ that overruns is reported, and so is its QP") {
  End end{0, {.type = IBV_QPT_UD}};
  end.qp.reset();
  end.cq = own(ibv_create_cq(end.context.get(), 1, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_qp_init_attr init = end.qp_init();
  init.sq_sig_all = 1;
  end.qp = own(ibv_create_qp(end.pd.get(), &init), "ibv_create_qp");
  connect(end.qp.get(), {}, {});
  ibv_ah_attr path = path_to(address_of(end.qp.get(), {}).gid, {});
  const auto self = own(ibv_create_ah(end.pd.get(), &path), "ibv_create_ah");
  ibv_send_wr send{.opcode = IBV_WR_SEND};
  send.wr.ud = {.ah = self.get(), .remote_qpn = end.qp->qp_num};
  for (int i = 0; i <= end.cq->cqe; ++i) REQUIRE(end.post(send) == 0);

  const ibv_async_event overrun = end.next_event();
  CHECK(overrun.event_type == IBV_EVENT_CQ_ERR);
  CHECK(overrun.element.cq == end.cq.get());
  CHECK(end.next_event().event_type == IBV_EVENT_QP_FATAL);
}

TEST_CASE("The engine's timers run while it sleeps") {
  Pair pair{{.link = {.timeout = 8, .rnr_retry = 2, .min_rnr_timer = 12}}};
  ibv_wc_status status = IBV_WC_RNR_RETRY_EXC_ERR;
  SECTION("no receive") {}
  SECTION("no peer") {
    pair.b.qp.reset();
    status = IBV_WC_RETRY_EXC_ERR;
  }
  REQUIRE(pair.a.post({.wr_id = 1, .opcode = IBV_WR_SEND}) == 0);
  pair.a.expect(1, status);
  REQUIRE(pair.a.post_receive(2, {}) == 0);
  pair.a.expect(2, IBV_WC_WR_FLUSH_ERR);
}

}  // namespace
}  // namespace rocemu::test
