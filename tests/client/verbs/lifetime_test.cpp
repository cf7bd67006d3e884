// Either side may die, and programs fork.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <future>

#include "tests/client/verbs/fixture.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A forked child cannot use or harm its parent's objects, but can open the device itself") {
  Pair pair;
  CHECK(holds_in_child([&] {
    ibv_wc completion{};
    const bool is_refused =
        pair.a.post(pair.request(IBV_WR_SEND)) == EIO && pair.a.post_receive(1, {}) == EIO &&
        ibv_poll_cq(pair.a.cq.get(), 1, &completion) < 0 && pair.a.move_to(IBV_QPS_ERR) == EIO;
    pair.a.qp.reset();
    pair.b.context.reset();
    Pair{}.deliver();
    return is_refused;
  }));

  // The fork made these pages copy-on-write, and the data must still land in the parent's.
  fill_pattern(pair.a.memory, 4);
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {pair.a.at(0, pair.a.memory.size())}) == 0);
  pair.a.expect(1);
  CHECK(has_pattern(pair.b.memory, 4));
}

TEST_CASE("A killed client's QPs go with it, even if its forked child lives on") {
  const Options options{.link = {.timeout = 8}};
  const End survivor{0, options};
  const QpAddress survivor_address = address_of(survivor.qp.get(), options.link);
  auto [ours, theirs] = os::open_socket_pair();
  const pid_t victim = start_child([&] {
    ours.reset();
    const End end{1, options};
    connect(end.qp.get(), survivor_address, options.link);
    QpAddress address = address_of(end.qp.get(), options.link);
    const auto outlast_test = [&] { return recv(theirs.get(), &address, sizeof address, 0) == 0; };
    start_child([&] {
      os::send_message(theirs, os::bytes_of(address));
      return outlast_test();
    });
    return outlast_test();
  });
  theirs.reset();
  QpAddress address;
  REQUIRE(recv(ours.get(), &address, sizeof address, 0) == sizeof address);
  connect(survivor.qp.get(), address, options.link);
  const ibv_send_wr empty_write{.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  REQUIRE(survivor.post(empty_write) == 0);
  survivor.expect(1);

  kill(victim, SIGKILL);
  REQUIRE(WTERMSIG(status_of(victim)) == SIGKILL);
  // The daemon has seen the connection end by the time that it has answered two requests of ours.
  REQUIRE(survivor.state() == survivor.state());
  REQUIRE(survivor.post(empty_write) == 0);
  survivor.expect(1, IBV_WC_RETRY_EXC_ERR);
}

/// From here on, any system call but the one that exits kills the process.
bool forbid_system_calls() {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog filter{.len = rules.size(), .filter = rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_CASE("While the engine is awake and there is work, posting and polling make no system call") {
  const DaemonResumer resumer;
  const bool made_none = holds_in_child([&]() -> bool {
    const Pair pair;
    const ibv_send_wr write = pair.request(IBV_WR_RDMA_WRITE);
    for (int i = 0; i < 4; ++i) pair.a.post(write);
    pair.b.post_receive(1, {});
    pair.a.post_receive(1, {});
    pair.a.post({.opcode = IBV_WR_SEND});
    await_completions(pair.b.cq.get(), 1);
    pair.b.post({.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED});
    await_completions(pair.b.cq.get(), 1);  // By now, the writes and the receive have completed at `a`.

    // A stopped engine that has been woken once is awake, and stays so.
    resumer.stop_daemon();
    pair.a.post(write);
    bool succeeded = forbid_system_calls();
    ibv_wc completion{};
    for (int i = 0; i < 5; ++i) {
      succeeded &= ibv_poll_cq(pair.a.cq.get(), 1, &completion) == 1 && pair.a.post(write) == 0 &&
                   pair.a.post_receive(1, {}) == 0 && ibv_req_notify_cq(pair.a.cq.get(), 0) == 0;
    }
    _exit(succeeded ? 0 : 1);
  });
  CHECK(made_none);
}

TEST_CASE("A program that has closed a standard stream cannot reach our sockets through it") {
  CHECK(holds_in_child([] {
    close(STDERR_FILENO);
    const Pair pair;
    const bool was_closed = write(STDERR_FILENO, "noise", 5) < 0;
    return was_closed && pair.a.move_to(IBV_QPS_ERR) == 0;
  }));
}

TEST_CASE("A program that has cleared its environment keeps its daemon") {
  CHECK(holds_in_child([] {
    clearenv();
    Pair{}.deliver();
    return true;
  }));
}

// Each of these ends its daemon, so each needs a run of its own.

TEST_CASE("When the daemon dies, a program that polls gets its completions and then flushes",
          "[.death-polling]") {
  Pair pair;
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 1)) == 0);
  REQUIRE(pair.b.post_receive(2, {}) == 0);
  pair.a.expect(1);
  REQUIRE(pair.b.post_receive(3, {}) == 0);
  REQUIRE(pair.b.post({.wr_id = 4, .opcode = IBV_WR_SEND}) == 0);
  // A clean stop, in which the daemon takes its side of everything apart.
  REQUIRE(kill(daemon_pid(), SIGTERM) == 0);
  REQUIRE(is_readable(pair.b.context->async_fd, kWaitLimitMs));

  pair.b.expect(2);
  pair.b.expect(4, IBV_WC_WR_FLUSH_ERR);
  pair.b.expect(3, IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.b.cq_is_empty());
  REQUIRE(pair.b.post({.wr_id = 5, .opcode = IBV_WR_SEND}) == 0);
  pair.b.expect(5, IBV_WC_WR_FLUSH_ERR);

  CHECK(errno_of(ibv_alloc_pd(pair.b.context.get())) == EIO);
  CHECK(ibv_destroy_cq(pair.b.cq.get()) == EBUSY);
  CHECK(ibv_destroy_qp(pair.b.qp.release()) == 0);
  CHECK(ibv_destroy_cq(pair.b.cq.release()) == 0);
  CHECK(ibv_destroy_comp_channel(pair.b.channel.release()) == 0);
  CHECK(ibv_dereg_mr(pair.b.mr.release()) == 0);
  CHECK(ibv_dealloc_pd(pair.b.pd.release()) == 0);
  CHECK(ibv_close_device(pair.b.context.release()) == 0);
}

TEST_CASE("When the daemon dies, a program that waits is woken", "[.death-waiting]") {
  const Pair pair;
  REQUIRE(pair.b.post_receive(1, {}) == 0);
  REQUIRE(ibv_req_notify_cq(pair.b.cq.get(), 1) == 0);
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  auto waiting = std::async(std::launch::async, ibv_get_cq_event, pair.b.channel.get(), &cq, &cq_context);
  REQUIRE(kill(daemon_pid(), SIGKILL) == 0);

  CHECK(pair.b.next_event().event_type == IBV_EVENT_DEVICE_FATAL);
  REQUIRE(waiting.get() == 0);
  REQUIRE(cq == pair.b.cq.get());
  ibv_ack_cq_events(cq, 1);
  pair.b.expect(1, IBV_WC_WR_FLUSH_ERR);

  ibv_async_event event{};
  CHECK((ibv_get_async_event(pair.b.context.get(), &event) == -1 && errno == EIO));
  CHECK((ibv_get_cq_event(pair.a.channel.get(), &cq, &cq_context) == -1 && errno == EIO));
}

}  // namespace
}  // namespace rocemu::test
