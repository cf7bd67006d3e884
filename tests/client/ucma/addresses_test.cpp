// Binding, resolving, and the options that steer them.
#include <tuple>

#include "tests/client/ucma/fixture.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("An address gives an id its device, and the wildcard and loopback give it none") {
  const auto [host, device] = GENERATE(table<std::string, std::string>({{kFirst, "rocemu0"},
                                                                        {kSecond, "rocemu1"},
                                                                        {"fd77::2", "rocemu1"},
                                                                        {"0.0.0.0", ""},
                                                                        {"::", ""},
                                                                        {"127.0.0.1", ""},
                                                                        {"::1", ""}}));
  const Channel channel;
  const Id id{channel};
  REQUIRE(id.bind({host}) == 0);
  CHECK(std::pair{id.device(), host_of(rdma_get_local_addr(id.get()))} == std::pair{device, host});
  CHECK((id.port() >= 32768 && id.port() < 61000));
  CHECK(id.bind({host}) == EINVAL);
  CHECK(Id{channel}.bind({"127.77.0.9"}) == EADDRNOTAVAIL);
}

TEST_CASE("Two ids share a port only where Linux lets them") {
  const auto [first, second, error] =
      GENERATE(table<std::string, std::string, int>({{kFirst, kFirst, EADDRINUSE},
                                                     {kFirst, kSecond, 0},
                                                     {kFirst, "0.0.0.0", EADDRNOTAVAIL},
                                                     {"0.0.0.0", kFirst, EADDRNOTAVAIL},
                                                     {"0.0.0.0", "::", EADDRNOTAVAIL},
                                                     {kFirst, "fd77::1", 0}}));
  const Channel channel;
  std::optional<Id> holder{std::in_place, channel};
  REQUIRE(holder->bind({first}) == 0);
  const Address wanted{second, holder->port()};
  CHECK(Id{channel}.bind(wanted) == error);
  CHECK(Id{channel, RDMA_PS_UDP}.bind(wanted) == 0);
  holder.reset();
  CHECK(Id{channel}.bind(wanted) == 0);
}

TEST_CASE("Ids that reuse an address share its port until one listens") {
  const Channel channel;
  const Id first{channel};
  std::optional<Id> second{std::in_place, channel};
  const Id third{channel};
  for (const Id* id : {&first, &std::as_const(*second), &third})
    REQUIRE(id->set(RDMA_OPTION_ID_REUSEADDR, 1) == 0);
  REQUIRE(first.bind({kFirst}) == 0);
  const Address shared{kFirst, first.port()};
  CHECK(second->bind(shared) == 0);
  CHECK(Id{channel}.bind(shared) == EADDRINUSE);
  CHECK(error_of(rdma_listen(first.get(), 0)) == EADDRINUSE);
  second.reset();
  CHECK(rdma_listen(first.get(), 0) == 0);
  CHECK(third.bind(shared) == EADDRINUSE);
  CHECK(first.set(RDMA_OPTION_ID_REUSEADDR, 1) == EINVAL);
}

TEST_CASE("Loopback with a port, or for datagrams, is the first device") {
  const std::string host = GENERATE("127.0.0.1", "::1");
  const Channel channel;
  const Id with_port{channel};
  const Id datagrams{channel, RDMA_PS_UDP};
  REQUIRE(with_port.bind({host, 7471}) == 0);
  REQUIRE(datagrams.bind({host}) == 0);
  CHECK(std::array{with_port.device(), datagrams.device()} ==
        std::array<std::string, 2>{"rocemu0", "rocemu0"});
}

TEST_CASE("A request reaches the listener whose address and family take it") {
  const auto [bound, own_family_only, called, device] = GENERATE(
      table<std::string, bool, std::string, std::string>({{"0.0.0.0", false, kSecond, "rocemu1"},
                                                          {"0.0.0.0", false, "127.0.0.1", "rocemu0"},
                                                          {"0.0.0.0", false, "fd77::1", ""},
                                                          {"127.0.0.1", false, "127.0.0.1", "rocemu0"},
                                                          {"::", false, "::1", "rocemu0"},
                                                          {"::", false, kSecond, "rocemu1"},
                                                          {"::", true, kSecond, ""},
                                                          {"::", true, "fd77::2", "rocemu1"},
                                                          {kFirst, false, "127.0.0.1", "rocemu0"},
                                                          {kFirst, false, kSecond, ""}}));
  CAPTURE(bound, own_family_only, called);
  const Channel server;
  const Channel client;
  const Id listener{server};
  if (own_family_only) REQUIRE(listener.set(RDMA_OPTION_ID_AFONLY, 1) == 0);
  listener.listen({bound});
  Id caller{client};
  caller.resolve(client, {called, listener.port()});
  caller.create_qp();
  REQUIRE(caller.connect() == 0);
  if (device.empty()) {
    client.expect(RDMA_CM_EVENT_REJECTED, 8);
    return;
  }
  const Event request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id callee{request.id};
  CHECK(request.listen_id == listener.get());
  CHECK(std::pair{callee.device(), caller.device()} == std::pair{device, device});
  CHECK(host_of(rdma_get_peer_addr(callee.get())) == host_of(rdma_get_local_addr(caller.get())));
  CHECK(host_of(rdma_get_local_addr(callee.get())) == host_of(rdma_get_peer_addr(caller.get())));
  CHECK(std::pair{callee.port(), be16toh(rdma_get_dst_port(callee.get()))} ==
        std::pair{listener.port(), caller.port()});
}

TEST_CASE("An IPv6 wildcard that keeps to its family leaves the port to an IPv4 one") {
  const Channel channel;
  const Id v6{channel};
  REQUIRE(v6.set(RDMA_OPTION_ID_AFONLY, 1) == 0);
  v6.listen({"::"});
  CHECK(Id{channel}.bind({"0.0.0.0", v6.port()}) == 0);
  CHECK(v6.set(RDMA_OPTION_ID_AFONLY, 0) == EINVAL);
}

TEST_CASE("Listening binds an id that is not yet bound") {
  const Channel channel;
  const Id id{channel};
  REQUIRE(rdma_listen(id.get(), 1) == 0);
  CHECK(host_of(rdma_get_local_addr(id.get())) == "0.0.0.0");
  CHECK(id.port() != 0);
}

TEST_CASE("An address that nobody has gives an error at once, and the id can try another") {
  const Channel channel;
  const Id id{channel};
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, Address{GENERATE("127.77.0.9", "192.0.2.1")}.get(), 1) == 0);
  CHECK(channel.has_event());
  channel.expect(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
  CHECK(error_of(rdma_resolve_addr(id.get(), nullptr, Address{"fd77::1"}.get(), 1)) == EINVAL);
  id.resolve(channel, {kSecond});
  CHECK(id.device() == "rocemu1");
}

TEST_CASE("The type of service and the ACK timeout reach the route and both QPs") {
  ListenerAndCaller m;
  m.caller.emplace(m.client);
  REQUIRE(m.caller->set(RDMA_OPTION_ID_TOS, std::uint8_t{0x68}) == 0);
  REQUIRE(m.caller->set(RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{12}) == 0);
  m.caller->resolve(m.client, {kFirst, m.listener.port()}, Address{kSecond});
  const ibv_sa_path_rec& path = *(*m.caller)->route.path_rec;
  CHECK(std::tuple{path.traffic_class, path.mtu, path.sgid.raw[15], path.dgid.raw[15]} ==
        std::tuple{0x68, IBV_MTU_4096, 2, 1});
  m.caller->create_qp();
  m.establish();
  for (const ibv_qp_attr& qp : {m.caller->query_qp(), m.callee->query_qp()})
    CHECK(std::pair<int, int>{qp.ah_attr.grh.traffic_class, qp.timeout} == std::pair{0x68, 12});
}

TEST_CASE("A call in the wrong state, or with a bad argument, is refused and changes nothing") {
  const Channel channel;
  const Id id{channel};
  rdma_cm_id* unused = nullptr;
  CHECK(error_of(rdma_create_id(channel.get(), &unused, nullptr, RDMA_PS_IPOIB)) == EPROTONOSUPPORT);
  CHECK(id.set(RDMA_OPTION_ID_TOS, 1) == EINVAL);
  CHECK(id.set(RDMA_OPTION_ID_ACK_TIMEOUT, std::uint8_t{32}) == EINVAL);
  CHECK(id.set(9, 1) == ENOSYS);
  REQUIRE(id.bind({kFirst}) == 0);
  CHECK(error_of(rdma_resolve_route(id.get(), 1)) == EINVAL);
  CHECK(id.connect() == EINVAL);
  CHECK(id.accept() == EINVAL);
  CHECK(error_of(rdma_reject(id.get(), nullptr, 0)) == EINVAL);
  CHECK(error_of(rdma_disconnect(id.get())) == EINVAL);
  CHECK(error_of(rdma_notify(id.get(), IBV_EVENT_COMM_EST)) == EINVAL);
  CHECK_FALSE(channel.has_event());
  id.resolve(channel, {kSecond});
}

}  // namespace
}  // namespace rocemu::test
