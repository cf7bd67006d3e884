// XRC domains, and what processes share in them.
#include <cstdio>
#include <future>

#include "tests/client/verbs/fixture.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

struct DomainFile {
  std::unique_ptr<FILE, int (*)(FILE*)> stream{std::tmpfile(), std::fclose};
  int descriptor = fileno(stream.get());
};

ibv_qp* open_receiver(const End& end, ibv_xrcd* domain, std::uint32_t qpn) {
  ibv_qp_open_attr attributes{
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = qpn,
      .xrcd = domain,
      .qp_type = IBV_QPT_XRC_RECV};
  return ibv_open_qp(end.context.get(), &attributes);
}

/// An XRC pair whose second end is in the file's domain.
struct SharingPair : Pair {
  explicit SharingPair(const DomainFile& file) : Pair{{.type = IBV_QPT_XRC_SEND, .link = {.timeout = 10}}} {
    b.qp.reset();
    b.srq.reset();
    b.xrc_domain = open_xrc_domain(b.context.get(), file.descriptor);
    b.srq = b.create_xrc_srq(b.xrc_domain.get());
    ibv_qp_init_attr_ex init{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = b.xrc_domain.get()};
    b.qp = own(ibv_create_qp_ex(b.context.get(), &init), "ibv_create_qp_ex");
    reconnect();
  }

  void send_to(std::uint32_t srq_number, std::size_t size, ibv_wc_status status = IBV_WC_SUCCESS) const {
    ibv_send_wr send{.wr_id = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    send.qp_type.xrc.remote_srqn = srq_number;
    REQUIRE(a.post(send, {a.at(0, size)}) == 0);
    a.expect(1, status);
  }
};

TEST_CASE("A file has one XRC domain, for as long as anyone has it open") {
  const auto context = open_device(0);
  const DomainFile file;
  const auto result = [&](int descriptor, int flags) {
    ibv_xrcd_init_attr init{
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = descriptor, .oflags = flags};
    return errno_of(ibv_open_xrcd(context.get(), &init));
  };
  CHECK(result(-1, 0) == EINVAL);
  CHECK(result(1 << 20, O_CREAT) == EBADF);
  CHECK(result(file.descriptor, 0) == EAGAIN);
  auto domain = open_xrc_domain(context.get(), file.descriptor, O_CREAT | O_EXCL);
  CHECK(result(file.descriptor, 0) == 0);
  CHECK(result(file.descriptor, O_CREAT | O_EXCL) == EINVAL);
  domain.reset();
  CHECK(result(file.descriptor, 0) == EAGAIN);
}

TEST_CASE("One XRC connection reaches the SRQs of two processes, until one of them exits") {
  const DomainFile file;
  SharingPair pair{file};
  auto [ours, theirs] = os::open_socket_pair();
  auto child = std::async(std::launch::async, [&, &socket = theirs] {
    return holds_in_child([&] {
      End end{1, {}};
      const auto domain = open_xrc_domain(end.context.get(), file.descriptor, 0);
      auto srq = end.create_xrc_srq(domain.get());
      post_shared(srq.get(), 8, {end.at(0, 5000)});
      os::send_message(socket, os::bytes_of(number_of(srq.get())));
      const ibv_wc received = await_completions(end.cq.get(), 1).front();
      return received.wr_id == 8 && received.qp_num == pair.b.qp->qp_num &&
             has_pattern(end.bytes(0, 5000), 1);
    });
  });
  std::uint32_t number = 0;
  REQUIRE(is_readable(ours.get(), kWaitLimitMs));
  REQUIRE(recv(ours.get(), &number, sizeof number, 0) == sizeof number);
  fill_pattern(pair.a.memory, 1);
  pair.deliver();
  pair.send_to(number, 5000);
  CHECK(child.get());
  pair.deliver();
  CHECK(pair.b.cq_is_empty());

  pair.send_to(number, 0, IBV_WC_REM_ACCESS_ERR);
  pair.b.expect_event(IBV_EVENT_QP_ACCESS_ERR);
}

TEST_CASE("An XRC_RECV QP lasts while any context has it open, and each gets its events") {
  const DomainFile file;
  SharingPair pair{file};
  End other{1, {}};
  other.xrc_domain = open_xrc_domain(other.context.get(), file.descriptor);
  other.srq = other.create_xrc_srq(other.xrc_domain.get());
  const std::uint32_t qpn = pair.b.qp->qp_num;
  CHECK(errno_of(open_receiver(other, open_xrc_domain(other.context.get()).get(), qpn)) == EINVAL);
  CHECK(errno_of(open_receiver(other, other.xrc_domain.get(), other.qp->qp_num)) == EINVAL);
  other.qp = own(open_receiver(other, other.xrc_domain.get(), qpn), "ibv_open_qp");
  CHECK(other.state() == IBV_QPS_RTS);

  SECTION("the creator lets go") {
    pair.b.qp.reset();
    REQUIRE(other.post_receive(2, {}) == 0);
    pair.send_to(number_of(other.srq.get()), 0);
    other.expect(2);
    other.qp.reset();
    pair.send_to(number_of(other.srq.get()), 0, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("it fails") {
    pair.expect_denial(IBV_WR_RDMA_READ, other.address(), other.mr->rkey, 1);
    other.expect_event(IBV_EVENT_QP_ACCESS_ERR);
  }
}

TEST_CASE("An XRC request has the PD of its SRQ, which must be in the QP's XRC domain") {
  const DomainFile file;
  const SharingPair pair{file};
  End other{1, {}};
  const bool is_in_domain = GENERATE(true, false);
  other.xrc_domain = open_xrc_domain(other.context.get(), is_in_domain ? file.descriptor : -1);
  other.srq = other.create_xrc_srq(other.xrc_domain.get());
  ibv_send_wr add = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD);
  add.wr.atomic = {.remote_addr = other.address(), .compare_add = 9, .rkey = other.mr->rkey};
  add.qp_type.xrc.remote_srqn = number_of(other.srq.get());
  REQUIRE(pair.a.post(add, {pair.a.at(0, 8)}) == 0);
  pair.a.expect(1, is_in_domain ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
  CHECK(other.word(0) == (is_in_domain ? 9 : 0));
  CHECK(pair.b.state() == (is_in_domain ? IBV_QPS_RTS : IBV_QPS_ERR));
}

TEST_CASE("Each half of XRC lacks the other's queue") {
  const Pair pair{{.type = IBV_QPT_XRC_SEND}};
  CHECK(pair.a.post_receive(1, {}) == EINVAL);
  CHECK(pair.b.post(pair.request(IBV_WR_SEND)) == EINVAL);
  ibv_qp_init_attr init = pair.b.qp_init();
  CHECK(errno_of(ibv_create_qp(pair.b.pd.get(), &init)) == EINVAL);
  init.qp_type = IBV_QPT_RC;
  init.srq = pair.b.srq.get();
  CHECK(errno_of(ibv_create_qp(pair.b.pd.get(), &init)) == EINVAL);
  pair.deliver();
}

}  // namespace
}  // namespace rocemu::test
