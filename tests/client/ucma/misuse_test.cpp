// Mistakes of a program's own, which librdmacm or the client library meets before the daemon does.
#include <future>

#include "tests/client/ucma/fixture.hpp"
#include "tests/support/captured_log.hpp"
#include "tests/support/children.hpp"
#include "tests/support/descriptors.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("An id fails, and leaves the program's file alone, once that has replaced the daemon's socket") {
  CHECK(holds_in_child([] {
    const NewDescriptors librarys;
    const Channel channel;
    const Id id{channel};
    std::set<int> hidden = librarys.list();
    hidden.erase(channel.get()->fd);
    const CapturedLog quiet;
    const OwnFile own_file{OwnFile::Kind::kSocket, hidden};
    rdma_cm_event* event = nullptr;
    const bool has_failed =
        id.bind({"0.0.0.0"}) == EBADF && error_of(rdma_get_cm_event(channel.get(), &event)) == EBADF;
    const Channel fresh;
    return has_failed && Id{fresh}.bind({"0.0.0.0"}) == 0 && own_file.is_untouched();
  }));
}

TEST_CASE("rdma_create_qp says what librdmacm has refused", "[.log]") {
  const Channel channel;
  Id id{channel};
  const auto refusal_with_pd_on = [&](std::size_t device) {
    const auto context = clients::open_device(device);
    const auto pd = clients::own(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
    ibv_qp_init_attr init{.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CapturedLog log;
    CHECK(error_of(rdma_create_qp(id.get(), pd.get(), &init)) == EINVAL);
    return log.take();
  };
  CHECK_THAT(refusal_with_pd_on(0), has_text("the id has no device yet"));
  REQUIRE(id.bind({kFirst}) == 0);
  CHECK_THAT(refusal_with_pd_on(1), has_text("pd is of another device: rocemu1, and the id is on rocemu0"));
  CHECK_THAT(refusal_with_pd_on(0), has_text("the program's own ibv_open_device"));
  id.create_qp();
  CHECK_THAT(refusal_with_pd_on(0), has_text("the id has a QP already"));
}

TEST_CASE("rdma_destroy_id says which acknowledgement it waits for", "[.log]") {
  const Channel channel;
  std::optional<Id> id{std::in_place, channel};
  REQUIRE(rdma_resolve_addr(id->get(), nullptr, Address{kFirst, 1}.get(), 1000) == 0);
  rdma_cm_event* event = nullptr;
  REQUIRE(rdma_get_cm_event(channel.get(), &event) == 0);
  CapturedLog log;
  auto destroyed = std::async(std::launch::async, [&] { id.reset(); });
  CHECK_THAT(log.await_line(),
             has_text("rdma_destroy_id is waiting: the program has not called rdma_ack_cm_event"));
  rdma_ack_cm_event(event);
  destroyed.get();
}

TEST_CASE("A connection that works logs nothing", "[.log]") {
  CapturedLog log;
  ListenerAndCaller{}.establish();
  CHECK_THAT(log.take(), Catch::Matchers::Equals(""));
}

}  // namespace
}  // namespace rocemu::test
