// Programs close descriptors that they never opened, use the numbers again, and run out of them.
#include "tests/support/descriptors.hpp"

#include <sys/resource.h>

#include <future>

#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/pages.hpp"
#include "tests/support/captured_log.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

/// Waits until the engine sleeps, so that the next post has to wake it.
void await_sleeping_engine(pid_t daemon) {
  wait_until([&] { return scheduling_state(daemon) == 'S'; });
}

/// Tries to destroy the queues, and ignores failures.
void destroy_all_of(End& end) {
  end.qp.reset();
  end.cq.reset();
  end.channel.reset();
  end.mr.reset();
  end.pd.reset();
  end.context.reset();
}

TEST_CASE("Once the program has taken the library's descriptors over, verbs fail and leave its files alone") {
  using enum OwnFile::Kind;
  const OwnFile::Kind kind = GENERATE(kRegular, kEventFd, kSocket);
  const pid_t daemon = daemon_pid();
  CHECK(holds_in_child([&] {
    CapturedLog log;
    const NewDescriptors librarys;
    Pair pair;
    await_sleeping_engine(daemon);
    const OwnFile own_file{kind, librarys.list()};
    REQUIRE(holds_in_child([&] { return own_file.is_untouched(); }));

    REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE_WITH_IMM)) == 0);
    pair.a.expect(1, IBV_WC_WR_FLUSH_ERR);
    REQUIRE_THAT(log.take(), has_text("rocemu0 must be opened again: the program has closed or replaced"));
    REQUIRE(errno_of(ibv_alloc_pd(pair.b.context.get())) == EBADF);
    ibv_async_event event{};
    REQUIRE((ibv_get_async_event(pair.a.context.get(), &event) == -1 && errno == EBADF));
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    REQUIRE((ibv_get_cq_event(pair.a.channel.get(), &cq, &cq_context) == -1 && errno == EBADF));
    REQUIRE(holds_in_child(
        [&] { return errno_of(ibv_alloc_pd(pair.a.context.get())) == 0 && own_file.is_untouched(); }));
    REQUIRE(ibv_close_device(pair.a.context.release()) == 0);
    Pair{}.deliver();
    _exit(own_file.is_untouched() ? 0 : 1);
    return false;
  }));
}

TEST_CASE("Losing any descriptor but the control socket stops no traffic") {
  const pid_t daemon = daemon_pid();
  const bool holds = holds_in_child([&] {
    const NewDescriptors librarys;
    Pair pair;
    std::set<int> others = librarys.list();
    // Only a control socket has a peer with a name.
    std::erase_if(others, [](int number) {
      sockaddr_un peer{};
      socklen_t size = sizeof peer;
      return getpeername(number, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
             size > sizeof(sa_family_t);
    });
    const OwnFile own_file{OwnFile::Kind::kEventFd, others};
    for (int round = 0; round < 3; ++round) {
      await_sleeping_engine(daemon);
      pair.deliver();
    }
    pair.path_to_b.reset();
    for (End* end : {&pair.a, &pair.b}) destroy_all_of(*end);
    return own_file.is_untouched();
  });
  CHECK(holds);
}

TEST_CASE("Closing a device after closefrom leaves alone the one that has been opened since") {
  CHECK(holds_in_child([] {
    const CapturedLog quiet;
    closefrom(STDERR_FILENO + 1);
    Owned<ibv_context> old = open_device(0);
    closefrom(STDERR_FILENO + 1);
    const NewDescriptors librarys;
    const Owned<ibv_context> fresh = open_device(0);
    const std::set<int> before = librarys.list();
    old.reset();
    return librarys.list() == before && errno_of(ibv_alloc_pd(fresh.get())) == 0;
  }));
}

TEST_CASE("A verb that waits for a slow daemon notices when another thread replaces its socket") {
  const DaemonResumer resumer;
  const bool has_noticed = holds_in_child([&] {
    const CapturedLog quiet;
    const NewDescriptors librarys;
    const Owned<ibv_context> context = open_device(0);
    const std::set<int> numbers = librarys.list();
    resumer.stop_daemon();
    const pid_t caller = gettid();
    auto replaced = std::async(std::launch::async, [&] {
      wait_until([&] { return scheduling_state(caller) == 'S'; });
      return OwnFile{OwnFile::Kind::kSocket, numbers};
    });
    return errno_of(ibv_alloc_pd(context.get())) == EBADF && replaced.get().is_untouched();
  });
  CHECK(has_noticed);
}

TEST_CASE("With no descriptor to spare, a program still creates queues and has its memory checked") {
  CHECK(holds_in_child([] {
    const CapturedLog quiet;
    const End end{0, {}};
    const Pages read_only{PROT_READ};
    const rlimit few{.rlim_cur = 128, .rlim_max = 128};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
    std::vector<os::UniqueFd> all;
    while (all.emplace_back(dup(STDERR_FILENO))) continue;

    const auto large = own(ibv_create_cq(end.context.get(), 1 << 18, nullptr, nullptr, 0), "ibv_create_cq");
    const auto larger = own(ibv_create_cq(end.context.get(), 1 << 20, nullptr, nullptr, 0), "ibv_create_cq");
    const std::array errors{
        errno_of(ibv_reg_mr(end.pd.get(), read_only.bytes().data(), Pages::total_size, 0)),
        errno_of(ibv_reg_mr(end.pd.get(), read_only.bytes().data(), Pages::total_size, kAllAccess)),
        errno_of(ibv_reg_mr(end.pd.get(), nullptr, 1, 0)),
        errno_of(ibv_create_comp_channel(end.context.get())),
        ibv_get_device_list(nullptr) == nullptr ? errno : 0};
    all.clear();
    return errors == std::array{0, EFAULT, EFAULT, EMFILE, EMFILE};
  }));
}

}  // namespace
}  // namespace rocemu::test
