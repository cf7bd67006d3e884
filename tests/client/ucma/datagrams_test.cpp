// Datagram services and multicast.
#include "tests/client/ucma/fixture.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A SIDR request finds the server's QP, with private data at its limits") {
  ListenerAndCaller m{RDMA_PS_UDP};
  const std::string text(181, 'y');
  CHECK(m.caller->connect(text) == EINVAL);
  REQUIRE(m.caller->connect(text.substr(0, 180)) == 0);
  CHECK(m.take_request().private_data == text.substr(0, 180));
  CHECK(error_of(rdma_reject(m.callee->get(), text.data(), 137)) == EINVAL);
  REQUIRE(m.callee->accept(text.substr(0, 136)) == 0);

  const Event found = m.client.expect(RDMA_CM_EVENT_ESTABLISHED);
  CHECK(found.private_data == text.substr(0, 136));
  CHECK(found.param.ud.qkey == RDMA_UDP_QKEY);
  m.caller->send("datagram", &found.param.ud);
  CHECK(m.callee->await_text() == "datagram");
  CHECK_FALSE(m.server.has_event());
}

TEST_CASE("A SIDR request that is refused, or finds no service, is unreachable with the peer's status") {
  ListenerAndCaller m{RDMA_PS_UDP};
  REQUIRE(m.caller->connect() == 0);
  m.take_request();
  REQUIRE(rdma_reject(m.callee->get(), "no", 2) == 0);
  CHECK(m.client.expect(RDMA_CM_EVENT_UNREACHABLE, 2).private_data.starts_with("no"));

  const Id stray{m.client, RDMA_PS_UDP};
  stray.resolve(m.client, {kFirst, 9});
  REQUIRE(stray.connect() == 0);
  m.client.expect(RDMA_CM_EVENT_UNREACHABLE, 1);
}

struct Member : Id {
  Member(const Channel& channel, const std::string& host, const Address& group,
         std::uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER)
      : Id{channel, RDMA_PS_UDP} {
    REQUIRE(bind({host}) == 0);
    create_qp();
    rdma_cm_join_mc_attr_ex join{.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                 .join_flags = flags,
                                 .addr = group.get()};
    REQUIRE(rdma_join_multicast_ex(get(), &join, this) == 0);
    destination = channel.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
    REQUIRE(destination.private_data == this);
  }

  bool has_nothing() const {
    ibv_wc completion{};
    return ibv_poll_cq(get()->recv_cq, 1, &completion) == 0;
  }

  rdma_ud_param destination{};
};

TEST_CASE("A datagram to a group reaches each member once, on every device and on its sender's") {
  const auto [first, second, name, other_name] =
      GENERATE(table<std::string, std::string, std::string, std::string>(
          {{kFirst, kSecond, "239.1.1.1", "239.1.1.2"}, {"fd77::1", "fd77::2", "ff0e::1", "ff0e::2"}}));
  const Address group{name};
  const Channel channel;
  Member sender{channel, first, group};
  Member neighbour{channel, first, group};
  Member remote{channel, second, group};
  Member speaker{channel, second, group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER};
  const Member outsider{channel, second, {other_name}};

  sender.send("to all", &sender.destination);
  for (Member* member : {&sender, &neighbour, &remote}) {
    CHECK(member->await_text() == "to all");
    member->post_receive();
  }
  REQUIRE(rdma_leave_multicast(neighbour.get(), group.get()) == 0);
  speaker.send("to the rest", &speaker.destination);
  CHECK(sender.await_text() == "to the rest");
  CHECK(remote.await_text() == "to the rest");
  CHECK((neighbour.has_nothing() && speaker.has_nothing() && outsider.has_nothing()));

  CHECK(ibv_destroy_qp(sender->qp) == EBUSY);
  for (const Member* member : {&sender, &remote})
    REQUIRE(rdma_leave_multicast(member->get(), group.get()) == 0);
  REQUIRE(rdma_leave_multicast(outsider.get(), Address{other_name}.get()) == 0);
}

TEST_CASE("Leaving a group takes its unread event back, and a bad join or attach is refused") {
  const Channel channel;
  Id id{channel, RDMA_PS_UDP};
  const Address group{"239.1.1.1"};
  CHECK(error_of(rdma_join_multicast(id.get(), group.get(), nullptr)) == EINVAL);
  REQUIRE(id.bind({kFirst}) == 0);
  CHECK(error_of(rdma_join_multicast(id.get(), Address{kSecond}.get(), nullptr)) == EINVAL);
  REQUIRE(rdma_join_multicast(id.get(), group.get(), nullptr) == 0);
  CHECK(channel.has_event());
  REQUIRE(rdma_leave_multicast(id.get(), group.get()) == 0);
  CHECK_FALSE(channel.has_event());

  id.create_qp();
  const ListenerAndCaller reliable;
  const ibv_gid unicast{{0xFD}};
  const ibv_gid multicast{{0xFF}};
  CHECK(ibv_attach_mcast(id->qp, &unicast, 0) == EINVAL);
  CHECK(ibv_attach_mcast((*reliable.caller)->qp, &multicast, 0) == EINVAL);
  for (int twice = 0; twice < 2; ++twice) CHECK(ibv_attach_mcast(id->qp, &multicast, 0) == 0);
  CHECK(ibv_detach_mcast(id->qp, &multicast, 0) == 0);
  CHECK(ibv_detach_mcast(id->qp, &multicast, 0) == EINVAL);
}

}  // namespace
}  // namespace rocemu::test
