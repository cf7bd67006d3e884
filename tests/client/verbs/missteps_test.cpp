// The usual mistakes, each made for real. The end-to-end tests run them one by one, and ask why they failed.
#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

constexpr LinkSettings kHasty{.timeout = 9, .retry_count = 2, .rnr_retry = 2};

/// Connects the first end again, with one thing wrong.
template <typename Spoil>
void misconnect(const Pair& pair, Spoil spoil) {
  QpAddress peer = address_of(pair.b.qp.get(), {});
  LinkSettings link = pair.a.settings.link;
  spoil(peer, link);
  REQUIRE(pair.a.move_to(IBV_QPS_RESET) == 0);
  connect(pair.a.qp.get(), peer, link);
}

void write_with(const Pair& pair, ibv_wc_status status, std::size_t size = 8) {
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.mr->rkey, size, status);
}

TEST_CASE("misstep", "[.]") {
  Pair pair{{.link = kHasty}};
  const std::uint32_t rkey = pair.b.mr->rkey;
  SECTION("wrong QP number") {
    misconnect(pair, [](QpAddress& peer, LinkSettings&) { peer.qpn += 5; });
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("wrong QP number at the peer") {
    REQUIRE(pair.b.move_to(IBV_QPS_RESET) == 0);
    connect(pair.b.qp.get(), {address_of(pair.a.qp.get(), {}).gid, 0x999}, kHasty);
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("wrong GID") {
    misconnect(pair, [&](QpAddress& peer, LinkSettings&) { peer.gid = address_of(pair.a.qp.get(), {}).gid; });
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("wrong GID index") {
    misconnect(pair, [&](QpAddress& peer, LinkSettings& link) {
      link.gid_index = 2;
      peer = address_of(pair.b.qp.get(), link);
    });
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("no neighbour") {
    CHECK_THROWS(misconnect(pair, [](QpAddress& peer, LinkSettings&) { peer.gid.raw[15] = 200; }));
  }
  SECTION("first PSN") {
    misconnect(pair,
               [psn = GENERATE(1000U, 0xFF'0000U)](QpAddress&, LinkSettings& link) { link.first_psn = psn; });
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("path MTU") {
    misconnect(pair, [mtu = GENERATE(IBV_MTU_512, IBV_MTU_2048)](QpAddress&, LinkSettings& link) {
      link.mtu = mtu;
    });
    const bool reads = GENERATE(false, true);
    pair.transfer(reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, pair.b.address(), rkey, 5000,
                  reads ? IBV_WC_LOC_LEN_ERR : IBV_WC_REM_INV_REQ_ERR);
  }
  SECTION("peer in INIT") {
    REQUIRE(pair.b.move_to(IBV_QPS_RESET) == 0);
    pair.b.bring_to(IBV_QPS_INIT);
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("peer destroyed") {
    pair.deliver();
    pair.b.qp.reset();
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("no receive") { pair.transfer(IBV_WR_SEND, 0, 0, 8, IBV_WC_RNR_RETRY_EXC_ERR); }
  SECTION("small receive") {
    REQUIRE(pair.b.post_receive(2, {pair.b.at(0, 4)}) == 0);
    pair.transfer(IBV_WR_SEND, 0, 0, 8, IBV_WC_REM_INV_REQ_ERR);
  }
  SECTION("bad rkey") { pair.expect_denial(IBV_WR_RDMA_WRITE, pair.b.address(), rkey + 1, 8); }
  SECTION("bad range") {
    pair.expect_denial(IBV_WR_RDMA_READ, pair.b.address(pair.b.memory.size() - 4), rkey, 8);
  }
  SECTION("missing right") {
    const auto mr = register_memory(pair.b.pd.get(), pair.b.memory, IBV_ACCESS_REMOTE_READ);
    pair.expect_denial(IBV_WR_ATOMIC_FETCH_AND_ADD, pair.b.address(), mr->rkey, 8);
  }
  SECTION("missing right in the QP") {
    REQUIRE(pair.b.modify({.qp_access_flags = IBV_ACCESS_REMOTE_READ}, IBV_QP_ACCESS_FLAGS) == 0);
    write_with(pair, IBV_WC_REM_INV_REQ_ERR);
  }
  SECTION("bad lkey") {
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {{pair.a.address(), 8, 1}}) == 0);
    pair.a.expect(1, IBV_WC_LOC_PROT_ERR);
  }
  SECTION("lkey range") {
    const ibv_wr_opcode opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
    REQUIRE(pair.a.post(pair.request(opcode),
                        {pair.a.at(0, 8), {pair.a.address(65'500), 64, pair.a.mr->lkey}}) == 0);
    pair.a.expect(1, IBV_WC_LOC_PROT_ERR);
  }
  SECTION("bad lkey in the receive") {
    REQUIRE(pair.b.post_receive(2, {pair.b.at(0, 4), {0x1000, 64, 1}}) == 0);
    pair.transfer(IBV_WR_SEND, 0, 0, 8, IBV_WC_REM_OP_ERR);
  }
  SECTION("misaligned atomic") {
    pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 0x1004, rkey, 8, IBV_WC_REM_INV_REQ_ERR);
  }
  SECTION("no room for the GRH") {
    const Pair datagrams{{.type = IBV_QPT_UD}};
    REQUIRE(datagrams.b.post_receive(2, {datagrams.b.at(0, 64)}) == 0);
    REQUIRE(datagrams.a.post(datagrams.request(IBV_WR_SEND), {datagrams.a.at(0, 64)}) == 0);
    datagrams.b.expect(2, IBV_WC_LOC_LEN_ERR);
  }
  SECTION("no receive for a long UC message") {
    const Pair unreliable{{.type = IBV_QPT_UC}};
    unreliable.transfer(IBV_WR_SEND, 0, 0, 20'000);
    unreliable.transfer(IBV_WR_RDMA_WRITE, unreliable.b.address(), unreliable.b.mr->rkey, 8);
  }
  SECTION("peer destroyed unused") {
    pair.b.qp.reset();
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("state change out of order") { CHECK(pair.a.move_to(IBV_QPS_INIT) == EINVAL); }
  SECTION("no GRH") {
    REQUIRE(pair.a.move_to(IBV_QPS_RESET) == 0);
    pair.a.bring_to(IBV_QPS_INIT);
    CHECK(pair.a.modify(
              {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .ah_attr = {.dlid = 1, .port_num = 1}},
              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == EINVAL);
  }
  SECTION("P_Key") {
    pair.a.settings.link.pkey_index = 1;
    pair.reconnect();
    write_with(pair, IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("Q_Key") {
    const Pair datagrams{{.type = IBV_QPT_UD}};
    ibv_send_wr send = datagrams.request(IBV_WR_SEND);
    ++send.wr.ud.remote_qkey;
    REQUIRE(datagrams.a.post(send) == 0);
    datagrams.a.expect(1);
    datagrams.deliver();
  }
  SECTION("none of its own") { write_with(pair, IBV_WC_RETRY_EXC_ERR); }
}

}  // namespace
}  // namespace rocemu::test
