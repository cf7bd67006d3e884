// What `ibv_poll_cq` reports after it has yielded the core.
#include <infiniband/verbs.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <functional>
#include <utility>

#include "tests/client/verbs/fixture.hpp"

namespace {

/// Runs once, in place of the other threads that the calling thread's next yield would let in.
thread_local std::function<void()>* during_next_yield = nullptr;

}  // namespace

extern "C" int sched_yield() noexcept {
  if (const auto* const action = std::exchange(during_next_yield, nullptr)) (*action)();
  return static_cast<int>(syscall(SYS_sched_yield));
}

namespace rocemu::test {
namespace {

TEST_CASE("A poll that yields the core returns the CQE that has arrived meanwhile") {
  const Pair pair;
  REQUIRE(pair.b.post_receive(7, {}) == 0);
  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 0) == 0);
  std::function<void()> deliver = [&] {
    pair.a.post(pair.request(IBV_WR_SEND));
    wait_until([&] { return is_readable(pair.b.channel->fd); });
  };

  ibv_wc completion{};
  int count = 0;
  during_next_yield = &deliver;
  while (during_next_yield != nullptr) count = ibv_poll_cq(pair.b.cq.get(), 1, &completion);
  CHECK(count == 1);
  CHECK(completion.wr_id == 7);
}

}  // namespace
}  // namespace rocemu::test
