// `rocemu fault`, and the death of the daemon. The hidden tests each need a daemon of their own.
#include <csignal>

#include "tests/client/ucma/fixture.hpp"

namespace rocemu::test {
namespace {

constexpr const char* kFlushed = "Work Request Flushed Error";

ibv_event_type next_async_event(const Id& id) {
  ibv_async_event event{};
  REQUIRE(is_readable(id->verbs->async_fd, kWaitLimitMs));
  REQUIRE(ibv_get_async_event(id->verbs, &event) == 0);
  ibv_ack_async_event(&event);
  return event.event_type;
}

TEST_CASE("A killed QP gets the fatal event and is flushed, and its connection can still be ended") {
  ListenerAndCaller m;
  m.establish();
  const std::string fault = fmt::format("fault kill-qp rocemu1 {:#x} 2>/dev/null", (*m.caller)->qp->qp_num);
  REQUIRE(run_rocemu(fault) == 0);
  CHECK(next_async_event(*m.caller) == IBV_EVENT_QP_FATAL);
  CHECK(m.caller->await_text() == kFlushed);
  CHECK(m.callee->query_qp().qp_state == IBV_QPS_RTS);
  CHECK(run_rocemu(fault) == 2);
  REQUIRE(rdma_disconnect(m.caller->get()) == 0);
  m.server.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_CASE("A removed device tells its ids and its QPs, and the other device carries on", "[.removal]") {
  ListenerAndCaller m;
  m.establish();
  const Channel bystanders;
  const Id wildcard{bystanders};
  wildcard.listen({"0.0.0.0"});
  const Id half_resolved{bystanders};
  REQUIRE(rdma_resolve_addr(half_resolved.get(), Address{kSecond}.get(), Address{kFirst}.get(), 1) == 0);
  bystanders.expect(RDMA_CM_EVENT_ADDR_RESOLVED);

  REQUIRE(run_rocemu("fault remove-device rocemu0") == 0);
  CHECK(m.server.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id == m.listener.get());
  CHECK(m.server.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id == m.callee->get());
  CHECK(next_async_event(*m.callee) == IBV_EVENT_DEVICE_FATAL);
  CHECK(m.callee->await_text() == kFlushed);
  CHECK(error_of(rdma_listen(m.listener.get(), 1)) == ENXIO);
  m.client.expect(RDMA_CM_EVENT_DISCONNECTED);
  CHECK_FALSE(bystanders.has_event());

  REQUIRE(rdma_resolve_route(half_resolved.get(), 1) == 0);
  bystanders.expect(RDMA_CM_EVENT_ROUTE_ERROR, -EHOSTUNREACH);
  m.caller.emplace(m.client);
  CHECK(m.caller->bind({kFirst}) == EADDRNOTAVAIL);
  REQUIRE(rdma_resolve_addr(m.caller->get(), nullptr, Address{kFirst}.get(), 1) == 0);
  m.client.expect(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
  m.caller->resolve(m.client, {"127.0.0.1", wildcard.port()});
  REQUIRE(m.caller->connect("", {.qp_num = 1}) == 0);
  CHECK(Id{bystanders.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id}.device() == "rocemu1");
}

TEST_CASE("When the daemon dies each id gets a device removal, and can be destroyed", "[.death]") {
  ListenerAndCaller m;
  m.establish();
  kill(daemon_pid(), SIGKILL);
  CHECK(m.client.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id == m.caller->get());
  for (int id = 0; id < 2; ++id) m.server.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
  rdma_cm_event* event = nullptr;
  CHECK(error_of(rdma_get_cm_event(m.server.get(), &event)) == ENODEV);
  CHECK(rdma_create_event_channel() == nullptr);
  CHECK_THROWS(Id{m.client});
}

}  // namespace
}  // namespace rocemu::test
