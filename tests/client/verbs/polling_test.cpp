// How `ibv_poll_cq` gives way when it finds nothing, and what it reports afterwards.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdarg>
#include <functional>
#include <future>
#include <utility>

#include "tests/client/verbs/fixture.hpp"

namespace {

/// Runs once, in place of the other threads that the calling thread's next yield would let in.
thread_local std::function<void()>* during_next_yield = nullptr;

/// While this is set, the thread's yields are as slow as beside a busy process.
struct BusyCore {
  unsigned yields = 0;
  unsigned sleeps = 0;
  long longest_sleep_ns = 0;
  /// Then a sleep lasts until the thread is woken, or until the tests' limit.
  bool has_no_timeouts = false;
  std::atomic<bool> is_asleep = false;
  bool has_timed_out = false;
};
thread_local BusyCore* busy_core = nullptr;

using Arguments = std::array<long, 6>;

long call_kernel(long number, const Arguments& arguments) {
  static auto* const next = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
  return std::apply([&](auto... each) { return next(number, each...); }, arguments);
}

long sleep_on_busy_core(Arguments arguments) {
  ++busy_core->sleeps;
  busy_core->longest_sleep_ns =
      std::max(busy_core->longest_sleep_ns, std::bit_cast<const timespec*>(arguments[3])->tv_nsec);
  if (!busy_core->has_no_timeouts) return call_kernel(SYS_futex, arguments);
  const timespec limit{.tv_sec = rocemu::test::kWaitLimitMs / 1000};
  arguments[3] = std::bit_cast<long>(&limit);
  busy_core->is_asleep = true;
  const long result = call_kernel(SYS_futex, arguments);
  busy_core->has_timed_out |= result < 0 && errno == ETIMEDOUT;
  return result;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's name is reserved.
extern "C" long syscall(long number, ...) noexcept {
  Arguments arguments{};
  va_list given;
  va_start(given, number);
  for (long& argument : arguments) argument = va_arg(given, long);
  va_end(given);
  if (busy_core != nullptr && number == SYS_sched_yield) {
    ++busy_core->yields;
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  }
  const bool is_sleep =
      busy_core != nullptr && number == SYS_futex && static_cast<int>(arguments[1]) == FUTEX_WAIT;
  return is_sleep ? sleep_on_busy_core(arguments) : call_kernel(number, arguments);
}

extern "C" int sched_yield() noexcept {
  if (const auto* const action = std::exchange(during_next_yield, nullptr)) (*action)();
  static auto* const next = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "sched_yield"));
  return next();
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

/// On a thread of its own, since the library remembers for each thread that its yields are slow.
template <typename Body>
std::future<void> run_on(BusyCore& core, Body body) {
  return std::async(std::launch::async, [&core, body] {
    busy_core = &core;
    body();
    busy_core = nullptr;
  });
}

TEST_CASE("Where yields are slow, a thread that polls several CQs sleeps briefly, and once for each round") {
  const Pair pair;
  const Pair more;
  constexpr unsigned kRounds = 100;
  BusyCore core;
  run_on(core, [&] {
    for (unsigned round = 0; round < kRounds || core.sleeps == 0; ++round) {
      const unsigned before = core.sleeps + core.yields;
      errno = EDOM;
      for (const End* end : {&pair.a, &pair.b, &more.a, &more.b}) end->cq_is_empty();
      if (errno != EDOM) throw std::logic_error{"a poll has changed errno"};
      if (core.sleeps + core.yields > before + 1) throw std::logic_error{"it gave way twice in one round"};
    }
  }).get();
  CHECK(core.longest_sleep_ns <= 500'000);
}

TEST_CASE("A sleeping poller is woken by a CQE or by a write to its memory, on any device of its process") {
  Pair pair;
  const bool is_write = GENERATE(false, true);
  REQUIRE(pair.b.post_receive(7, {}) == 0);
  pair.a.word(0) = 1;
  BusyCore core{.has_no_timeouts = true};
  auto poller = run_on(core, [&] {
    const auto has_arrived = [&] {
      return is_write ? std::atomic_ref{pair.b.word(0)} != 0 : !pair.b.cq_is_empty();
    };
    // It sleeps at the first CQ that it finds empty, which is on the other device and gets no CQE.
    while (pair.a.cq_is_empty() && !has_arrived()) {
    }
  });
  wait_until([&] { return core.is_asleep.load(); });
  ibv_send_wr request = pair.request(is_write ? IBV_WR_RDMA_WRITE : IBV_WR_SEND);
  request.send_flags = 0;
  REQUIRE(pair.a.post(request, is_write ? std::vector{pair.a.at(0, 8)} : std::vector<ibv_sge>{}) == 0);
  poller.get();
  CHECK_FALSE(core.has_timed_out);
}

TEST_CASE("A thread that polls while another destroys the QP gets the right wr_ids") {
  constexpr std::uint32_t kDepth = 1024;
  for (int round = 0; round < 20; ++round) {
    End end{0, {.capacity = {.max_send_wr = kDepth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}}};
    REQUIRE(ibv_resize_cq(end.cq.get(), kDepth) == 0);
    end.bring_to(IBV_QPS_RTS);
    REQUIRE(end.move_to(IBV_QPS_ERR) == 0);
    for (std::uint32_t count = 0; count < kDepth; ++count) end.post({.wr_id = 7, .opcode = IBV_WR_SEND});
    auto destroyer = std::async(std::launch::async, [&] { end.qp.reset(); });
    unsigned wrong = 0;
    for (ibv_wc completion{};
         destroyer.wait_for(std::chrono::microseconds{1}) != std::future_status::ready;) {
      if (ibv_poll_cq(end.cq.get(), 1, &completion) == 1 && completion.wr_id != 7) ++wrong;
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("A program's own yield is left out only after an empty poll, and only where yields are slow") {
  const Pair pair;
  BusyCore core;
  unsigned yields_after_poll = 0;
  unsigned other_yields = 0;
  run_on(core, [&] {
    const auto count_yields = [&] {
      const unsigned before = core.yields;
      sched_yield();
      return core.yields - before;
    };
    // The library looks now and then whether yields are still slow, so one try may not be enough.
    for (unsigned tries = 0; tries == 0 || (yields_after_poll > 0 && tries < 100); ++tries) {
      pair.a.cq_is_empty();
      yields_after_poll = count_yields();
      other_yields = count_yields();
    }
  }).get();
  CHECK(std::pair{yields_after_poll, other_yields} == std::pair{0U, 1U});
}

}  // namespace
}  // namespace rocemu::test
