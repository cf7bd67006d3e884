// Connections, from the request to the end of time-wait.

#include <csignal>
#include <deque>
#include <future>
#include <set>
#include <tuple>

#include "tests/client/ucma/fixture.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

TEST_CASE("Both sides get each event in Linux's order, and carry data in between") {
  ListenerAndCaller m;
  m.establish();
  m.caller->send("there");
  m.callee->send("and back");
  CHECK(m.callee->await_text() == "there");
  CHECK(m.caller->await_text() == "and back");
  CHECK_FALSE(is_readable((*m.callee)->verbs->async_fd));

  REQUIRE(rdma_disconnect(m.caller->get()) == 0);
  m.server.expect(RDMA_CM_EVENT_DISCONNECTED);
  CHECK_FALSE(m.client.has_event());
  REQUIRE(rdma_disconnect(m.callee->get()) == 0);
  m.client.expect(RDMA_CM_EVENT_DISCONNECTED);
  for (const Channel* channel : {&m.client, &m.server}) channel->expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_CASE("Private data arrives whole at each limit, and one byte more is refused") {
  ListenerAndCaller m;
  const std::string text(197, 'x');
  CHECK(m.caller->connect(text.substr(0, 57)) == EINVAL);
  REQUIRE(m.caller->connect(text.substr(0, 56)) == 0);
  CHECK(m.take_request().private_data == text.substr(0, 56));
  SECTION("accept") {
    REQUIRE(m.callee->accept(text.substr(0, 196)) == 0);
    CHECK(m.client.expect(RDMA_CM_EVENT_ESTABLISHED).private_data == text.substr(0, 196));
  }
  SECTION("accept with too much") {
    CHECK(m.callee->accept(text) == EINVAL);
    m.client.expect(RDMA_CM_EVENT_REJECTED, 28);
  }
  SECTION("reject") {
    CHECK(error_of(rdma_reject(m.callee->get(), text.data(), 149)) == EINVAL);
    REQUIRE(rdma_reject(m.callee->get(), text.data(), 148) == 0);
    CHECK(m.client.expect(RDMA_CM_EVENT_REJECTED, 28).private_data == text.substr(0, 148));
  }
}

TEST_CASE("Depths and retry counts are negotiated") {
  ListenerAndCaller m;
  REQUIRE(m.caller->connect(
              "hi",
              {.responder_resources = 2, .initiator_depth = 9, .retry_count = 5, .rnr_retry_count = 3}) == 0);
  const Event request = m.take_request();
  const rdma_conn_param& asked = request.param.conn;
  CHECK(request.private_data == padded("hi", 56));
  CHECK(std::tuple{asked.responder_resources, asked.initiator_depth, asked.retry_count, asked.rnr_retry_count,
                   asked.qp_num} == std::tuple{9, 2, 5, 3, (*m.caller)->qp->qp_num});
  REQUIRE(m.callee->accept("", {.responder_resources = 4, .initiator_depth = 1, .rnr_retry_count = 6}) == 0);
  m.client.expect(RDMA_CM_EVENT_ESTABLISHED);

  const auto terms = [](const ibv_qp_attr& qp) {
    return std::tuple<int, int, int, int>{qp.max_dest_rd_atomic, qp.max_rd_atomic, qp.retry_cnt,
                                          qp.rnr_retry};
  };
  CHECK(terms(m.caller->query_qp()) == std::tuple{1, 4, 5, 6});
  CHECK(terms(m.callee->query_qp()) == std::tuple{4, 1, 5, 3});
}

/// For a program that manages its own QP, and so hides it from librdmacm.
void take_to(const Id& id, ibv_qp* qp, std::initializer_list<ibv_qp_state> states) {
  for (const ibv_qp_state state : states) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    REQUIRE(rdma_init_qp_attr(id.get(), &attributes, &mask) == 0);
    REQUIRE(ibv_modify_qp(qp, &attributes, mask) == 0);
  }
}

TEST_CASE("A caller with its own QP gets the response, and its data or its word completes the connection") {
  ListenerAndCaller m;
  ibv_qp* qp = std::exchange((*m.caller)->qp, nullptr);
  REQUIRE(m.caller->connect("", {.qp_num = qp->qp_num}) == 0);
  m.take_request();
  REQUIRE(m.callee->accept("welcome") == 0);
  CHECK(m.client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).private_data == padded("welcome", 196));
  take_to(*m.caller, qp, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
  CHECK_FALSE(m.server.has_event());

  SECTION("rdma_establish") { REQUIRE(rdma_establish(m.caller->get()) == 0); }
  SECTION("rdma_notify on the other side") { REQUIRE(rdma_notify(m.callee->get(), IBV_EVENT_COMM_EST) == 0); }
  SECTION("data") {
    (*m.caller)->qp = qp;
    m.caller->send("early");
    CHECK(m.callee->await_text() == "early");
    ibv_async_event event{};
    REQUIRE(ibv_get_async_event((*m.callee)->verbs, &event) == 0);
    ibv_ack_async_event(&event);
    CHECK(std::pair{event.event_type, event.element.qp} == std::pair{IBV_EVENT_COMM_EST, (*m.callee)->qp});
  }
  (*m.caller)->qp = qp;
  m.server.expect(RDMA_CM_EVENT_ESTABLISHED);
  CHECK(error_of(rdma_notify(m.callee->get(), IBV_EVENT_COMM_EST)) == EISCONN);
}

TEST_CASE("A caller whose QP cannot be set up gets a connect error, and the callee a rejection") {
  ListenerAndCaller m;
  REQUIRE(m.caller->connect() == 0);
  ibv_qp_attr broken{.qp_state = IBV_QPS_ERR};
  REQUIRE(ibv_modify_qp((*m.caller)->qp, &broken, IBV_QP_STATE) == 0);
  m.take_request();
  REQUIRE(m.callee->accept() == 0);
  CHECK(m.client.next().event == RDMA_CM_EVENT_CONNECT_ERROR);
  m.caller.reset();
  m.server.expect(RDMA_CM_EVENT_REJECTED, 28);
}

TEST_CASE("A request that its caller has withdrawn cannot be accepted") {
  ListenerAndCaller m;
  REQUIRE(m.caller->connect() == 0);
  m.take_request();
  const std::uint64_t before = counter("cm_rx_rej");
  m.caller.reset();
  wait_until([&] { return counter("cm_rx_rej") > before; });
  CHECK(m.callee->accept() == EINVAL);
  CHECK_FALSE(m.server.has_event());
}

TEST_CASE("Requests beyond the backlog are not let in, and those within it go with their listener") {
  const Channel server;
  const Channel client;
  std::optional<Id> listener{std::in_place, server};
  listener->listen({kFirst}, 2);
  const std::uint64_t before = counter("drop_cm_backlog_full");
  std::deque<Id> callers;
  for (std::uint32_t qpn = 1; qpn <= 5; ++qpn) {
    callers.emplace_back(client).resolve(client, {kFirst, listener->port()});
    REQUIRE(callers.back().connect("", {.qp_num = qpn}) == 0);
  }
  wait_until([&] { return counter("drop_cm_backlog_full") >= before + 3; });
  listener.reset();
  CHECK_FALSE(server.has_event());
  const std::set rejected{client.expect(RDMA_CM_EVENT_REJECTED, 28).id,
                          client.expect(RDMA_CM_EVENT_REJECTED, 28).id};
  CHECK(rejected == std::set{callers[0].get(), callers[1].get()});
}

TEST_CASE("What is posted just before a disconnect still arrives") {
  for (int round = 0; round < 50; ++round) {
    ListenerAndCaller m;
    m.establish();
    m.caller->send("last words");
    REQUIRE(rdma_disconnect(m.caller->get()) == 0);
    REQUIRE(m.callee->await_text() == "last words");
  }
}

TEST_CASE("A forked child connects to its parent, and its death is a disconnect") {
  ListenerAndCaller m;
  const pid_t child = start_child([&] {
    // librdmacm hands the child the context and the domain that it has opened for the parent.
    const Channel channel;
    Id id{channel};
    id.resolve(channel, {kFirst, m.listener.port()});
    id.create_qp();
    id.connect();
    channel.expect(RDMA_CM_EVENT_ESTABLISHED);
    id.send(m.caller->connect() == EACCES ? "the parent's id is out of reach" : "oops");
    pause();
    return false;
  });
  m.take_request();
  REQUIRE(m.callee->accept() == 0);
  m.server.expect(RDMA_CM_EVENT_ESTABLISHED);
  CHECK(m.callee->await_text() == "the parent's id is out of reach");
  kill(child, SIGKILL);
  REQUIRE(WTERMSIG(status_of(child)) == SIGKILL);
  m.server.expect(RDMA_CM_EVENT_DISCONNECTED);
  m.callee.reset();
  m.establish();
}

/// An id with no channel, whose calls wait for their own events.
std::unique_ptr<Id> endpoint(const std::string& port, int flags, rdma_port_space port_space,
                             ibv_qp_type type) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_qp_type = type, .ai_port_space = port_space};
  rdma_addrinfo* address = nullptr;
  check(error_of(rdma_getaddrinfo(kFirst, port.c_str(), &hints, &address)), "rdma_getaddrinfo");
  address->ai_qp_type = type;
  address->ai_port_space = port_space;
  rdma_cm_id* id = nullptr;
  const int error = error_of(rdma_create_ep(&id, address, nullptr, nullptr));
  rdma_freeaddrinfo(address);
  check(error, "rdma_create_ep");
  return std::make_unique<Id>(id);
}

TEST_CASE("The synchronous calls connect RC and UC") {
  const auto [port_space, type] =
      GENERATE(table<rdma_port_space, ibv_qp_type>({{RDMA_PS_TCP, IBV_QPT_RC}, {RDMA_PS_IB, IBV_QPT_UC}}));
  const auto listener = endpoint("7471", RAI_PASSIVE, port_space, type);
  const auto too_early = endpoint("7471", 0, port_space, type);
  CHECK(too_early->connect("", {.qp_num = 1}) == ECONNREFUSED);
  REQUIRE(rdma_listen(listener->get(), 1) == 0);

  auto heard = std::async(std::launch::async, [&] {
    rdma_cm_id* id = nullptr;
    check(error_of(rdma_get_request(listener->get(), &id)), "rdma_get_request");
    Id callee{id};
    callee.create_qp();
    check(callee.accept(), "rdma_accept");
    return callee.await_text();
  });
  const auto caller = endpoint("7471", 0, port_space, type);
  caller->create_qp();
  REQUIRE(caller->connect() == 0);
  caller->send("hello");
  CHECK(heard.get() == "hello");
  CHECK(rdma_disconnect(caller->get()) == 0);
}

}  // namespace
}  // namespace rocemu::test
