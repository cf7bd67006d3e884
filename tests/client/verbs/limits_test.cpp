// What a device advertises is what it has. These also run on one whose limits are lowered.
#include <tuple>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

ibv_device_attr_ex attributes_of(const End& end) {
  ibv_device_attr_ex device{};
  REQUIRE(ibv_query_device_ex(end.context.get(), nullptr, &device) == 0);
  return device;
}

constexpr Options kModest{
    .link = {.reads_and_atomics = 1}, .memory_size = 4096, .capacity = {.max_send_wr = 1, .max_recv_wr = 1}};

/// How many can be made before one is refused. After one has gone, there must be room for another.
template <typename Create>
int room_for(Create create) {
  std::vector<decltype(own(create(), ""))> made;
  for (auto* object = create(); object != nullptr; object = create()) made.emplace_back(object);
  CHECK(errno == ENOMEM);
  made.back().reset();
  CHECK(errno_of(create()) == 0);
  return static_cast<int>(made.size());
}

TEST_CASE("Each advertised size can be had, and one more cannot", "[sizes]") {
  const End end{0, kModest};
  const ibv_device_attr device = attributes_of(end).orig_attr;
  const std::uint32_t extra = GENERATE(0U, 1U);
  const int expected = extra == 0 ? 0 : EINVAL;
  const auto most = [&](int limit) { return static_cast<std::uint32_t>(limit) + extra; };
  for (const ibv_qp_cap capacity :
       {ibv_qp_cap{.max_send_wr = most(device.max_qp_wr)}, ibv_qp_cap{.max_recv_wr = most(device.max_qp_wr)},
        ibv_qp_cap{.max_send_sge = most(device.max_sge)}, ibv_qp_cap{.max_recv_sge = most(device.max_sge)},
        ibv_qp_cap{.max_inline_data = most(1024)}}) {
    ibv_qp_init_attr init = end.qp_init();
    init.cap = capacity;
    CHECK(errno_of(ibv_create_qp(end.pd.get(), &init)) == expected);
  }
  for (const ibv_srq_attr size : {ibv_srq_attr{.max_wr = most(device.max_srq_wr)},
                                  ibv_srq_attr{.max_wr = 1, .max_sge = most(device.max_srq_sge)}}) {
    ibv_srq_init_attr srq{.attr = size};
    CHECK(errno_of(ibv_create_srq(end.pd.get(), &srq)) == expected);
  }
  CHECK(errno_of(ibv_create_cq(end.context.get(), static_cast<int>(most(device.max_cqe)), nullptr, nullptr,
                               0)) == expected);
  CHECK(errno_of(ibv_create_cq(end.context.get(), 0, nullptr, nullptr, 0)) == EINVAL);
  CHECK(errno_of(ibv_reg_mr(end.pd.get(), &end.qp->qp_num, device.max_mr_size + extra,
                            unsigned{IBV_ACCESS_ON_DEMAND})) == expected);
  ibv_alloc_dm_attr memory{.length = attributes_of(end).max_dm_size + extra};
  CHECK(errno_of(ibv_alloc_dm(end.context.get(), &memory)) == expected);

  end.bring_to(IBV_QPS_SQD);
  const auto depth = [&](int limit) { return static_cast<std::uint8_t>(most(limit)); };
  CHECK(end.modify({.max_rd_atomic = depth(device.max_qp_init_rd_atom)}, IBV_QP_MAX_QP_RD_ATOMIC) ==
        expected);
  CHECK(end.modify({.max_dest_rd_atomic = depth(device.max_qp_rd_atom)}, IBV_QP_MAX_DEST_RD_ATOMIC) ==
        expected);
}

TEST_CASE("Each advertised count can be reached, over all contexts and after failed creations", "[.small]") {
  const End end{0, kModest};
  const End other{0, kModest};
  constexpr int kInUse = 2;
  ibv_context* context = end.context.get();
  ibv_pd* pd = end.pd.get();
  const ibv_device_attr device = attributes_of(end).orig_attr;
  ibv_qp_init_attr qp = end.qp_init();
  ibv_srq_init_attr srq{.attr = {.max_wr = 1}};
  ibv_ah_attr path = path_to(address_of(end.qp.get(), {}).gid, {});
  ibv_alloc_dm_attr memory{.length = attributes_of(end).max_dm_size / 4};

  ibv_qp_init_attr foreign_qp = other.qp_init();
  ibv_srq_init_attr empty_srq{};
  ibv_ah_attr nowhere = path_to({}, {});
  CHECK(errno_of(ibv_create_qp(pd, &foreign_qp)) == EINVAL);
  CHECK(errno_of(ibv_create_srq(pd, &empty_srq)) == EINVAL);
  CHECK(errno_of(ibv_create_ah(pd, &nowhere)) == EINVAL);
  CHECK(errno_of(ibv_create_cq(context, 1, nullptr, other.channel.get(), 0)) == EINVAL);
  CHECK(errno_of(ibv_reg_mr(pd, &qp, 1, unsigned{IBV_ACCESS_REMOTE_WRITE})) == EINVAL);
  CHECK(errno_of(ibv_alloc_mw(pd, ibv_mw_type{})) == EINVAL);

  CHECK(room_for([&] { return ibv_alloc_pd(context); }) == device.max_pd - kInUse);
  CHECK(room_for([&] { return ibv_create_qp(pd, &qp); }) == device.max_qp - kInUse);
  CHECK(room_for([&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); }) == device.max_cq - kInUse);
  CHECK(room_for([&] { return ibv_reg_mr(pd, &qp, 1, 0); }) == device.max_mr - kInUse);
  CHECK(room_for([&] { return ibv_create_srq(pd, &srq); }) == device.max_srq);
  CHECK(room_for([&] { return ibv_create_ah(pd, &path); }) == device.max_ah);
  CHECK(room_for([&] { return ibv_alloc_mw(pd, IBV_MW_TYPE_1); }) == device.max_mw);
  CHECK(room_for([&] { return ibv_alloc_dm(context, &memory); }) == 4);
}

TEST_CASE("The limits are those of the options", "[.small]") {
  const ibv_device_attr device = attributes_of(End{0, kModest}).orig_attr;
  CHECK(std::tuple{device.max_qp, device.max_qp_wr, device.max_sge} == std::tuple{5, 100, 3});
}

TEST_CASE("A channel that is never read holds a bounded number of events, and says that it lost more",
          "[.small]") {
  constexpr int kRaised = 3000;
  const Pair pair{kModest};
  for (int count = 0; count < kRaised; ++count) {
    REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
    pair.deliver();
  }
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  int kept = 0;
  for (; ibv_get_cq_event(pair.b.channel.get(), &cq, &cq_context) == 0; ++kept) ibv_ack_cq_events(cq, 1);
  CHECK(errno == EOVERFLOW);
  CHECK((kept >= 10 && kept < kRaised));

  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
  pair.deliver();
  REQUIRE(ibv_get_cq_event(pair.b.channel.get(), &cq, &cq_context) == 0);
  ibv_ack_cq_events(cq, 1);
}

}  // namespace
}  // namespace rocemu::test
