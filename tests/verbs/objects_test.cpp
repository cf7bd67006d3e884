// Creating, changing and destroying objects, and the errno for each misuse.
#include <dlfcn.h>

#include "tests/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

/// Takes a fresh QP to `state`, as its own peer.
void bring_to(const End& end, ibv_qp_state state) {
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (next > state) return;
    Transition step = transition_to(next, end.settings.type, address_of(end.qp.get(), {}), end.settings.link);
    REQUIRE(ibv_modify_qp(end.qp.get(), &step.attributes, step.mask) == 0);
  }
  if (state == IBV_QPS_ERR) REQUIRE(end.move_to(state) == 0);
}

TEST_CASE("A QP changes state only along the allowed transitions") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
  const ibv_qp_state from = GENERATE(IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR);
  const ibv_qp_state to =
      GENERATE(IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQE, IBV_QPS_ERR);
  CAPTURE(type, from, to);
  const End end{0, {.type = type}};
  bring_to(end, from);

  const bool stays = from == to && to != IBV_QPS_RTR;
  const bool advances = to == from + 1 && to <= IBV_QPS_RTS;
  const bool allowed =
      stays || advances || to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
  Transition step = transition_to(to, type, address_of(end.qp.get(), {}), {});
  CHECK(ibv_modify_qp(end.qp.get(), &step.attributes, stays ? IBV_QP_STATE : step.mask) ==
        (allowed ? 0 : EINVAL));
  CHECK(end.state() == (allowed ? to : from));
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
      {IBV_QPS_INIT, EINVAL, [](ibv_qp_attr& a) { a.pkey_index = 1; }},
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
  bring_to(end, before);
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

TEST_CASE("Each advertised queue size can be had, and one more cannot") {
  const End end{0, {}};
  ibv_device_attr device{};
  REQUIRE(ibv_query_device(end.context.get(), &device) == 0);
  const std::uint32_t extra = GENERATE(0U, 1U);
  const int expected = extra == 0 ? 0 : EINVAL;
  const auto most = [&](int limit) { return static_cast<std::uint32_t>(limit) + extra; };

  for (const ibv_qp_cap capacity :
       {ibv_qp_cap{.max_send_wr = most(device.max_qp_wr)}, ibv_qp_cap{.max_recv_wr = most(device.max_qp_wr)},
        ibv_qp_cap{.max_send_sge = most(device.max_sge)}, ibv_qp_cap{.max_recv_sge = most(device.max_sge)},
        ibv_qp_cap{.max_inline_data = most(1024)}}) {
    ibv_qp_init_attr init = end.qp_init();
    init.cap = capacity;
    CHECK(errno_of(ibv_create_qp(end.domain.get(), &init)) == expected);
  }
  ibv_srq_init_attr srq{.attr = {.max_wr = most(device.max_srq_wr), .max_sge = 1}};
  CHECK(errno_of(ibv_create_srq(end.domain.get(), &srq)) == expected);
  CHECK(errno_of(ibv_create_cq(end.context.get(), static_cast<int>(most(device.max_cqe)), nullptr, nullptr,
                               0)) == expected);
  CHECK(errno_of(ibv_create_cq(end.context.get(), 0, nullptr, nullptr, 0)) == EINVAL);
}

TEST_CASE("More QPs than a process may have mappings all work") {
  const Options options{.capacity = {.max_send_wr = 1, .max_recv_wr = 1}};
  Pair pair{options};
  ibv_qp_init_attr init = pair.a.qp_init();
  std::vector<Owned<ibv_qp>> idle(70'000);
  for (Owned<ibv_qp>& qp : idle) qp = own(ibv_create_qp(pair.a.domain.get(), &init), "ibv_create_qp");
  std::swap(pair.a.qp, idle.back());
  REQUIRE(pair.b.move_to(IBV_QPS_RESET) == 0);
  connect(pair.a.qp.get(), address_of(pair.b.qp.get(), {}), {});
  connect(pair.b.qp.get(), address_of(pair.a.qp.get(), {}), {});
  pair.deliver();
}

TEST_CASE("An object that is in use cannot be destroyed, and a wrong handle is refused") {
  const End end{0, {}};
  const End other{0, {}};
  CHECK(ibv_dealloc_pd(end.domain.get()) == EBUSY);
  CHECK(ibv_destroy_cq(end.cq.get()) == EBUSY);
  CHECK(ibv_destroy_comp_channel(end.channel.get()) == EBUSY);

  ibv_qp_init_attr init = other.qp_init();
  CHECK(errno_of(ibv_create_qp(end.domain.get(), &init)) == EINVAL);
  const std::uint32_t handle = std::exchange(end.qp->handle, GENERATE_REF(0xDEAD'BEEFU, end.region->handle));
  CHECK(ibv_destroy_qp(end.qp.get()) == EINVAL);
  end.qp->handle = handle;
}

TEST_CASE("Bad work is refused when it is posted") {
  const Pair pair;
  const End& a = pair.a;
  ibv_send_wr inline_send = pair.request(IBV_WR_SEND);
  inline_send.send_flags |= IBV_SEND_INLINE;
  ibv_send_wr inline_read = pair.request(IBV_WR_RDMA_READ);
  inline_read.send_flags |= IBV_SEND_INLINE;

  CHECK(a.post(inline_send, {a.at(0, 2000)}) == ENOMEM);
  CHECK(a.post(inline_read, {a.at(0, 8)}) == EINVAL);
  CHECK(a.post(pair.request(IBV_WR_SEND), std::vector(5, a.at(0, 1))) == ENOMEM);
  CHECK(a.post(pair.request(IBV_WR_SEND_WITH_INV)) == EOPNOTSUPP);
  CHECK(a.post_receive(1, std::vector(5, a.at(0, 1))) == EINVAL);
  CHECK(Pair{{.type = IBV_QPT_UC}}.a.post(pair.request(IBV_WR_RDMA_READ)) == EINVAL);
  CHECK(Pair{{.type = IBV_QPT_UD}}.a.post(pair.request(IBV_WR_RDMA_WRITE)) == EINVAL);

  const End fresh{0, {}};
  CHECK(fresh.post_receive(1, {}) == EINVAL);
  bring_to(fresh, IBV_QPS_RTR);
  CHECK(fresh.post(pair.request(IBV_WR_SEND)) == EINVAL);
  pair.deliver();
}

TEST_CASE("A list is posted up to a full queue, and places are freed when a completion is polled") {
  const Pair pair{{.capacity = {.max_send_wr = 4, .max_recv_wr = 1}}};
  std::vector list(5, pair.request(IBV_WR_RDMA_WRITE));
  for (std::size_t i = 0; i < 4; ++i) {
    list[i].next = &list[i + 1];
    list[i].wr_id = i;
    list[i].send_flags = i == 2 ? IBV_SEND_SIGNALED : 0;
  }
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(pair.a.qp.get(), list.data(), &refused) == ENOMEM);
  CHECK(refused == &list[4]);

  pair.a.expect(2);
  for (int i = 0; i < 3; ++i) CHECK(pair.a.post(list[4]) == 0);
  CHECK(pair.a.post(list[4]) == ENOMEM);
  CHECK(pair.a.post_receive(1, {}) == 0);
  CHECK(pair.a.post_receive(2, {}) == ENOMEM);
}

TEST_CASE("Destroying or resetting a QP removes its completions, and keeps the others in order") {
  End end{0, {}};
  bring_to(end, IBV_QPS_ERR);
  ibv_qp_init_attr init = end.qp_init();
  auto other = own(ibv_create_qp(end.domain.get(), &init), "ibv_create_qp");
  std::swap(end.qp, other);
  bring_to(end, IBV_QPS_ERR);
  for (std::uint64_t id = 0; id < 6; ++id) {
    REQUIRE(end.post_receive(id, {}) == 0);
    REQUIRE(end.move_to(IBV_QPS_ERR) == 0);  // The answer comes after the flush.
    std::swap(end.qp, other);
  }
  SECTION("destroyed") { end.qp.reset(); }
  SECTION("reset") { REQUIRE(end.move_to(IBV_QPS_RESET) == 0); }
  for (const std::uint64_t id : {1U, 3U, 5U}) end.expect(id, IBV_WC_WR_FLUSH_ERR);
  CHECK(end.cq_is_empty());
}

TEST_CASE("QPs share the receives of an SRQ") {
  Pair pair;
  ibv_srq_init_attr srq_init{.attr = {.max_wr = 2, .max_sge = 1}};
  const auto srq = own(ibv_create_srq(pair.b.domain.get(), &srq_init), "ibv_create_srq");
  const auto post_shared = [&](std::uint64_t id) {
    ibv_recv_wr request{.wr_id = id};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_srq_recv(srq.get(), &request, &refused);
  };
  ibv_qp_init_attr init = pair.b.qp_init();
  init.srq = srq.get();
  REQUIRE(post_shared(10) == 0);

  for (std::uint64_t id = 10; id < 15; ++id) {
    pair.b.qp = own(ibv_create_qp(pair.b.domain.get(), &init), "ibv_create_qp");
    REQUIRE(pair.a.move_to(IBV_QPS_RESET) == 0);
    connect(pair.a.qp.get(), address_of(pair.b.qp.get(), {}), {});
    connect(pair.b.qp.get(), address_of(pair.a.qp.get(), {}), {});
    CHECK(post_shared(id + 1) == 0);
    CHECK(post_shared(99) == ENOMEM);
    CHECK(pair.b.post_receive(99, {}) == EINVAL);
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
    pair.a.expect(1);
    CHECK(pair.b.expect(id).qp_num == pair.b.qp->qp_num);
  }
  CHECK(ibv_destroy_srq(srq.get()) == EBUSY);
  CHECK(pair.b.move_to(IBV_QPS_ERR) == 0);
  CHECK(pair.b.next_event().event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
  CHECK(pair.b.cq_is_empty());
  pair.b.qp.reset();
}

TEST_CASE("The GID table has the IPv4 address twice and then IPv6, and its unused slots can be queried") {
  const auto context = open_device(1);
  std::array<ibv_gid_entry, 8> table{};
  REQUIRE(ibv_query_gid_table(context.get(), table.data(), table.size(), 0) == 3);
  const auto text = [&](std::size_t i) {
    return describe(wire::IpAddress{std::bit_cast<abi::Gid>(table.at(i).gid)});
  };
  CHECK(std::array{text(0), text(1), text(2)} ==
        std::array<std::string, 3>{"127.77.0.2", "127.77.0.2", "fd77::2"});

  ibv_gid gid{.global = {1, 1}};
  CHECK(ibv_query_gid(context.get(), kPort, 3, &gid) == 0);
  CHECK(gid.global.interface_id == 0);
  CHECK(ibv_query_gid_ex(context.get(), kPort, 3, table.data(), 0) == ENODATA);
  CHECK(ibv_query_gid(context.get(), kPort, query_port(context.get()).gid_tbl_len, &gid) == -1);
  CHECK(ibv_query_gid(context.get(), 2, 0, &gid) == -1);
}

TEST_CASE("What the device lacks fails with EOPNOTSUPP, and is not advertised") {
  const Pair pair;
  ibv_context* context = pair.a.context.get();
  ibv_srq_attr srq_attributes{};
  ibv_cq_init_attr_ex cq_init{.cqe = 1};
  ibv_qp_init_attr raw_qp = pair.a.qp_init();
  raw_qp.qp_type = IBV_QPT_RAW_PACKET;
  CHECK(ibv_resize_cq(pair.a.cq.get(), 8192) == EOPNOTSUPP);
  CHECK(ibv_modify_srq(nullptr, &srq_attributes, 0) == EOPNOTSUPP);
  CHECK(pair.a.move_to(IBV_QPS_SQD) == EOPNOTSUPP);
  CHECK(errno_of(ibv_create_qp(pair.a.domain.get(), &raw_qp)) == EOPNOTSUPP);
  CHECK((ibv_alloc_mw(pair.a.domain.get(), IBV_MW_TYPE_1) == nullptr && errno == EOPNOTSUPP));
  CHECK((ibv_create_cq_ex(context, &cq_init) == nullptr && errno == EOPNOTSUPP));

  ibv_device_attr_ex device{};
  REQUIRE(ibv_query_device_ex(context, nullptr, &device) == 0);
  constexpr unsigned kLacking = IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_MGT_EXTENSIONS |
                                IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_AUTO_PATH_MIG;
  CHECK((device.orig_attr.device_cap_flags & kLacking) == 0);
  CHECK(std::tuple{device.orig_attr.max_mw, device.odp_caps.general_caps} == std::tuple{0, 0U});
}

/// The library's own version of a function that the preload hides, found through a provider that needs it.
template <typename Function>
Function* stock(Function* /*preloaded*/, const char* name) {
  static void* const provider = dlopen("libmlx5.so.1", RTLD_NOW);
  REQUIRE(provider != nullptr);
  return reinterpret_cast<Function*>(dlsym(provider, name));
}

TEST_CASE("A verb that falls through to the stock library fails cleanly") {
  const auto context = open_device(0);
  auto* const stock_alloc_pd = stock(ibv_alloc_pd, "ibv_alloc_pd");
  REQUIRE(stock_alloc_pd != &ibv_alloc_pd);
  CHECK(errno_of(stock_alloc_pd(context.get())) == EOPNOTSUPP);
}

TEST_CASE("The helper functions agree with the stock library") {
  const auto compare = [](auto* function, const char* name, std::initializer_list<int> more = {}) {
    std::vector<int> values = more;
    for (int value = 0; value < 32; ++value) values.push_back(value);
    const auto call = []<typename Result, typename Argument>(Result (*callee)(Argument), int value) {
      if constexpr (std::is_pointer_v<Result>) {
        return std::string{callee(static_cast<Argument>(value))};
      } else {
        return std::to_string(callee(static_cast<Argument>(value)));
      }
    };
    for (const int value : values) CHECK(call(function, value) == call(stock(function, name), value));
  };
  compare(ibv_wc_status_str, "ibv_wc_status_str");
  compare(ibv_event_type_str, "ibv_event_type_str");
  compare(ibv_node_type_str, "ibv_node_type_str", {-1});
  compare(ibv_port_state_str, "ibv_port_state_str");
  compare(ibv_rate_to_mult, "ibv_rate_to_mult");
  compare(ibv_rate_to_mbps, "ibv_rate_to_mbps");
  compare(mult_to_ibv_rate, "mult_to_ibv_rate", {-1, 32, 48, 160});
  compare(mbps_to_ibv_rate, "mbps_to_ibv_rate", {2500, 25781, 425000});
}

}  // namespace
}  // namespace rocemu::test
