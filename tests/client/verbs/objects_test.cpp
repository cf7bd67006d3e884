// Creating, changing and destroying objects, and the errno for each misuse.
#include <dlfcn.h>

#include <tuple>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("More QPs than a process may have mappings all work") {
  const Options options{.capacity = {.max_send_wr = 1, .max_recv_wr = 1}};
  Pair pair{options};
  ibv_qp_init_attr init = pair.a.qp_init();
  std::vector<Owned<ibv_qp>> idle(70'000);
  for (Owned<ibv_qp>& qp : idle) qp = own(ibv_create_qp(pair.a.pd.get(), &init), "ibv_create_qp");
  std::swap(pair.a.qp, idle.back());
  REQUIRE(pair.b.move_to(IBV_QPS_RESET) == 0);
  connect(pair.a.qp.get(), address_of(pair.b.qp.get(), {}), {});
  connect(pair.b.qp.get(), address_of(pair.a.qp.get(), {}), {});
  pair.deliver();
}

TEST_CASE("An object that is in use cannot be destroyed, and stays as it was") {
  const Pair pair{{.type = IBV_QPT_XRC_SEND}};
  const End& end = pair.b;
  CHECK(ibv_dealloc_pd(end.pd.get()) == EBUSY);
  CHECK(ibv_destroy_cq(end.cq.get()) == EBUSY);
  CHECK(ibv_destroy_cq(pair.a.cq.get()) == EBUSY);
  CHECK(ibv_destroy_comp_channel(end.channel.get()) == EBUSY);
  CHECK(ibv_close_xrcd(end.xrc_domain.get()) == EBUSY);
  pair.deliver();
}

TEST_CASE("Each kind of object keeps its PD busy") {
  End end{0, {}};
  auto pd = own(ibv_alloc_pd(end.context.get()), "ibv_alloc_pd");
  const auto is_busy_with = [&](auto* object) {
    const auto user = own(object, "a verb that creates");
    return ibv_dealloc_pd(pd.get()) == EBUSY;
  };
  ibv_qp_init_attr qp = end.qp_init();
  ibv_srq_init_attr srq{.attr = {.max_wr = 1}};
  ibv_ah_attr path = path_to(address_of(end.qp.get(), {}).gid, {});
  ibv_parent_domain_init_attr parent{.pd = pd.get()};
  CHECK(is_busy_with(ibv_create_qp(pd.get(), &qp)));
  CHECK(is_busy_with(ibv_create_srq(pd.get(), &srq)));
  CHECK(is_busy_with(ibv_create_ah(pd.get(), &path)));
  CHECK(is_busy_with(ibv_reg_mr(pd.get(), end.memory.data(), 1, 0)));
  CHECK(is_busy_with(ibv_alloc_mw(pd.get(), IBV_MW_TYPE_2)));
  CHECK(is_busy_with(ibv_alloc_parent_domain(end.context.get(), &parent)));
  CHECK(ibv_dealloc_pd(pd.release()) == 0);
}

TEST_CASE("A handle that is stale, corrupted or another context's is refused") {
  End end{0, {}};
  const End other{0, {}};
  ibv_qp_init_attr init = other.qp_init();
  CHECK(errno_of(ibv_create_qp(end.pd.get(), &init)) == EINVAL);

  const auto check_handle = [&](auto& object, auto destroy) {
    for (const std::uint32_t wrong : {0xDEAD'BEEFU, end.pd->handle}) {
      const std::uint32_t handle = std::exchange(object->handle, wrong);
      CHECK(destroy(object.get()) == ENOENT);
      object->handle = handle;
    }
    auto* stale = object.release();
    CHECK(destroy(stale) == 0);
    CHECK(destroy(stale) == ENOENT);
    return stale;
  };
  ibv_qp_attr attributes{};
  ibv_srq_init_attr srq_init{.attr = {.max_wr = 1}};
  ibv_ah_attr path = path_to(address_of(end.qp.get(), {}).gid, {});
  auto srq = own(ibv_create_srq(end.pd.get(), &srq_init), "ibv_create_srq");
  auto address = own(ibv_create_ah(end.pd.get(), &path), "ibv_create_ah");
  init = end.qp_init();
  check_handle(address, ibv_destroy_ah);
  CHECK(ibv_query_srq(check_handle(srq, ibv_destroy_srq), &srq_init.attr) == EINVAL);
  CHECK(ibv_modify_qp(check_handle(end.qp, ibv_destroy_qp), &attributes, IBV_QP_STATE) == EINVAL);
  CHECK(ibv_rereg_mr(check_handle(end.mr, ibv_dereg_mr), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                     0) != 0);
  CHECK(ibv_resize_cq(check_handle(end.cq, ibv_destroy_cq), 1) == EINVAL);
  CHECK(errno_of(ibv_create_qp(end.pd.get(), &init)) == EINVAL);
}

TEST_CASE("An opcode that the QP's type lacks is posted, and completes in error") {
  const auto [type, opcode] =
      GENERATE(table<ibv_qp_type, ibv_wr_opcode>({{IBV_QPT_UD, IBV_WR_RDMA_WRITE},
                                                  {IBV_QPT_UD, IBV_WR_RDMA_READ},
                                                  {IBV_QPT_UD, IBV_WR_LOCAL_INV},
                                                  {IBV_QPT_UC, IBV_WR_RDMA_READ},
                                                  {IBV_QPT_UC, IBV_WR_ATOMIC_CMP_AND_SWP}}));
  const Pair pair{{.type = type}};
  ibv_send_wr request{.wr_id = 1, .opcode = opcode};
  request.wr.rdma = {.remote_addr = 8, .rkey = pair.b.mr->rkey};
  REQUIRE(pair.a.post(request, {pair.a.at(0, 8)}) == 0);
  pair.a.expect(1, IBV_WC_LOC_QP_OP_ERR);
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
  for (const int reserved : {10, 11, 12, 13, 14, 16, 64, 255, 256 + IBV_WR_SEND})
    CHECK(a.post(pair.request(static_cast<ibv_wr_opcode>(reserved))) == EINVAL);
  CHECK(a.post_receive(1, std::vector(5, a.at(0, 1))) == EINVAL);

  const End fresh{0, {}};
  CHECK(fresh.post_receive(1, {}) == EINVAL);
  fresh.bring_to(IBV_QPS_RTR);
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
  end.bring_to(IBV_QPS_ERR);
  ibv_qp_init_attr init = end.qp_init();
  auto other = own(ibv_create_qp(end.pd.get(), &init), "ibv_create_qp");
  std::swap(end.qp, other);
  end.bring_to(IBV_QPS_ERR);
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
  const End end{0, {}};
  ibv_context* context = end.context.get();
  ibv_qp_init_attr vendors_qp = end.qp_init();
  vendors_qp.qp_type = IBV_QPT_DRIVER;
  ibv_srq_init_attr_ex tagged{.comp_mask = IBV_SRQ_INIT_ATTR_TYPE, .srq_type = IBV_SRQT_TM};
  ibv_cq_init_attr_ex lenient{
      .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};
  CHECK(errno_of(ibv_create_qp(end.pd.get(), &vendors_qp)) == EOPNOTSUPP);
  CHECK(errno_of(ibv_create_srq_ex(context, &tagged)) == EOPNOTSUPP);
  CHECK(errno_of(ibv_create_cq_ex(context, &lenient)) == EOPNOTSUPP);
  CHECK(errno_of(ibv_import_pd(context, end.pd->handle)) == EOPNOTSUPP);

  ibv_device_attr_ex device{};
  REQUIRE(ibv_query_device_ex(context, nullptr, &device) == 0);
  CHECK(device.tm_caps.max_num_tags == 0);
  CHECK((device.raw_packet_caps & (IBV_RAW_PACKET_CAP_SCATTER_FCS | IBV_RAW_PACKET_CAP_DELAY_DROP)) == 0);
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

TEST_CASE("The functions that need no device agree with the stock library") {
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
