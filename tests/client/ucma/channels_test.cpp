// An event channel behaves as the kernel's file does.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <deque>
#include <future>
#include <stop_token>

#include "emulator/os/unique_fd.hpp"
#include "tests/client/ucma/fixture.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

/// Makes one event.
void start_resolving(const Id& id) {
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, Address{kFirst}.get(), 1) == 0);
}

/// Takes one event, and returns zero or an errno.
int take_one(const Channel& channel) {
  rdma_cm_event* event = nullptr;
  const int error = error_of(rdma_get_cm_event(channel.get(), &event));
  if (error == 0) rdma_ack_cm_event(event);
  return error;
}

/// On a lock or a condition, as opposed to waiting for the daemon.
bool is_parked_or_gone(pid_t thread) {
  std::string call;
  std::ifstream{fmt::format("/proc/self/task/{}/syscall", thread)} >> call;
  return call.empty() || call == std::to_string(SYS_futex);
}

/// A thread that is asleep in `rdma_get_cm_event` once this is constructed.
struct Waiter {
  explicit Waiter(const Channel& watched) : channel{watched} {
    const auto wait = [](void* argument) -> void* {
      auto& self = *static_cast<Waiter*>(argument);
      self.tid = gettid();
      self.error = take_one(self.channel);
      return nullptr;
    };
    REQUIRE(pthread_create(&thread, nullptr, wait, this) == 0);
    wait_until([&] { return tid != 0 && scheduling_state(tid) == 'S'; });
  }

  /// The errno, or nothing if the thread was cancelled.
  std::optional<int> join() {
    pthread_join(std::exchange(thread, {}), nullptr);
    return error;
  }

  const Channel& channel;
  pthread_t thread{};
  std::atomic<pid_t> tid = 0;
  std::optional<int> error;
};

TEST_CASE("A channel is readable exactly while an event waits, however many do") {
  const Channel channel;
  REQUIRE(fcntl(channel.get()->fd, F_SETFL, O_NONBLOCK) == 0);
  CHECK(take_one(channel) == EAGAIN);
  std::deque<Id> ids;
  for (int count = 0; count < 1000; ++count) start_resolving(ids.emplace_back(channel));
  ids.pop_back();
  for (const Id& id : ids) REQUIRE(channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id == id.get());
  CHECK_FALSE(channel.has_event());
  start_resolving(Id{channel});
  CHECK_FALSE(channel.has_event());
  CHECK(take_one(channel) == EAGAIN);
}

TEST_CASE("Each event is an edge for epoll") {
  const Channel channel;
  const os::UniqueFd epoll{epoll_create1(EPOLL_CLOEXEC)};
  epoll_event event{.events = EPOLLIN | EPOLLET};
  REQUIRE(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, channel.get()->fd, &event) == 0);
  std::deque<Id> ids;
  for (int count = 0; count < 3; ++count) {
    CHECK(epoll_wait(epoll.get(), &event, 1, 0) == 0);
    start_resolving(ids.emplace_back(channel));
    CHECK(epoll_wait(epoll.get(), &event, 1, 0) == 1);
  }
}

TEST_CASE("A wait ends with a signal or with its thread, and the channel goes on working") {
  const Channel channel;
  Waiter interrupted{channel};
  SECTION("a signal") {
    const struct sigaction without_restart{.__sigaction_handler = {[](int /*signal*/) {}}};
    REQUIRE(sigaction(SIGUSR1, &without_restart, nullptr) == 0);
    pthread_kill(interrupted.thread, SIGUSR1);
    CHECK(interrupted.join() == EINTR);
  }
  SECTION("cancellation") {
    pthread_cancel(interrupted.thread);
    CHECK_FALSE(interrupted.join());
  }
  Waiter first{channel};
  Waiter second{channel};
  const std::array<Id, 2> ids{Id{channel}, Id{channel}};
  for (const Id& id : ids) start_resolving(id);
  CHECK((first.join() == 0 && second.join() == 0));
}

TEST_CASE("A thread that waits does not notice that its channel is closed under it") {
  const Channel channel;
  const Id id{channel};
  Waiter waiter{channel};
  const int descriptor = channel.get()->fd;
  const os::UniqueFd kept{dup(descriptor)};
  close(descriptor);
  // A handler that asks for a restart sends the thread back to its wait, with the number now closed.
  static std::atomic<bool> is_handled;
  is_handled = false;
  const struct sigaction action{.__sigaction_handler = {[](int /*signal*/) { is_handled = true; }},
                                .sa_flags = SA_RESTART};
  REQUIRE(sigaction(SIGUSR1, &action, nullptr) == 0);
  pthread_kill(waiter.thread, SIGUSR1);
  wait_until([&] { return is_handled && scheduling_state(waiter.tid) == 'S'; });
  REQUIRE(dup2(kept.get(), descriptor) == descriptor);
  start_resolving(id);
  CHECK(waiter.join() == 0);
}

TEST_CASE("A signal handler can make calls while its thread is inside another") {
  const ListenerAndCaller m;
  static const Id* shared = nullptr;
  static std::atomic<int> handled;
  shared = &*m.caller;
  handled = 0;
  const auto make_calls = [](const Id& id) {
    return id.set(RDMA_OPTION_ID_TOS, std::uint8_t{}) == 0 && id.query_qp().qp_state == IBV_QPS_INIT;
  };
  const auto handler = [](int /*signal*/) { handled += decltype(make_calls){}(*shared) ? 1 : 0; };
  const struct sigaction action{.__sigaction_handler = {handler}, .sa_flags = SA_RESTART};
  REQUIRE(sigaction(SIGUSR1, &action, nullptr) == 0);
  std::jthread busy{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) make_calls(*m.caller);
  }};
  for (int sent = 1; sent <= 200; ++sent) {
    pthread_kill(busy.native_handle(), SIGUSR1);
    wait_until([&] { return handled == sent; });
  }
}

TEST_CASE("A program that waits for a stopped daemon can still be ended") {
  const DaemonResumer resumer;
  const pid_t child = start_child([&] {
    std::ignore = std::signal(SIGTERM, SIG_DFL);
    const Channel channel;
    resumer.stop_daemon();
    const Id id{channel};
    return true;
  });
  wait_until([&] { return resumer.is_daemon_stopped() && scheduling_state(child) == 'S'; });
  kill(child, SIGTERM);
  const int status = status_of(child);
  CHECK(WTERMSIG(status) == SIGTERM);
}

TEST_CASE("A program that has closed all its descriptors can start again") {
  const bool has_started_again = holds_in_child([] {
    std::ignore = Channel{};
    closefrom(3);
    std::array<int, 2> ends{};
    for (int pairs = 0; pairs < 50; ++pairs) socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
    alarm(30);
    const Channel channel;
    return Id{channel}.bind({"0.0.0.0"}) == 0;
  });
  CHECK(has_started_again);
}

TEST_CASE("Destroying an id waits until its events are acknowledged") {
  const Channel channel;
  std::optional<Id> id{std::in_place, channel};
  start_resolving(*id);
  rdma_cm_event* event = nullptr;
  REQUIRE(rdma_get_cm_event(channel.get(), &event) == 0);
  std::atomic<bool> is_acknowledged = false;
  std::atomic<pid_t> tid = 0;
  auto has_waited = std::async(std::launch::async, [&] {
    tid = gettid();
    id.reset();
    return is_acknowledged.load();
  });
  wait_until([&] { return tid != 0 && is_parked_or_gone(tid); });
  is_acknowledged = true;
  rdma_ack_cm_event(event);
  CHECK(has_waited.get());
}

TEST_CASE("A listener takes its unread requests to another channel") {
  const Channel other;
  ListenerAndCaller m;
  REQUIRE(m.caller->connect() == 0);
  REQUIRE(is_readable(m.server.get()->fd, kWaitLimitMs));
  REQUIRE(rdma_migrate_id(m.listener.get(), other.get()) == 0);
  CHECK_FALSE(m.server.has_event());
  m.callee.emplace(other.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id).create_qp();
  REQUIRE(m.callee->accept() == 0);
  m.client.expect(RDMA_CM_EVENT_ESTABLISHED);
  REQUIRE(rdma_migrate_id(m.callee->get(), m.server.get()) == 0);
  m.server.expect(RDMA_CM_EVENT_ESTABLISHED);
  CHECK_FALSE(other.has_event());
}

TEST_CASE("Closing a channel ends its ids, and its number then serves any other file") {
  std::optional<Channel> channel{std::in_place};
  const int descriptor = channel->get()->fd;
  struct stat status{};
  CHECK((fstat(descriptor, &status) == 0 && S_ISCHR(status.st_mode)));
  CHECK((write(descriptor, "junk", 4) == -1 && errno == EINVAL));
  rdma_cm_id* forgotten = nullptr;
  REQUIRE(rdma_create_id(channel->get(), &forgotten, nullptr, RDMA_PS_TCP) == 0);
  const Address address{"0.0.0.0", 7999};
  REQUIRE(rdma_bind_addr(forgotten, address.get()) == 0);

  const Channel survivor;
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const os::UniqueFd near{ends[0]};
  const os::UniqueFd far{ends[1]};
  REQUIRE(dup2(near.get(), descriptor) == descriptor);
  CHECK((fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode)));
  CHECK((write(descriptor, "junk", 4) == 4 && is_readable(far.get())));
  wait_until([&] { return Id{survivor}.bind(address) == 0; });
}

/// Writes a command to the file as librdmacm does, and returns the errno. The installed library may be too
/// old to have a function for it.
int write_command(const Channel& channel, std::uint32_t command, std::vector<std::uint64_t> words) {
  constexpr std::uint64_t kRoomForResponse = 512;
  words.insert(words.begin(), command | (words.size() * 8) << 32U | kRoomForResponse << 48U);
  return write(channel.get()->fd, words.data(), words.size() * 8) > 0 ? 0 : errno;
}

TEST_CASE("A program can write an event to its own id") {
  constexpr std::uint32_t kCreateId = 0;
  constexpr std::uint32_t kGetEvent = 12;
  constexpr std::uint32_t kWriteEvent = 24;
  constexpr std::uint32_t kTag = 77;
  constexpr std::uint64_t kStatus = 0xFFFF'FFFB;
  const Channel channel;
  std::array<std::uint32_t, 128> response{};
  const auto to_response = reinterpret_cast<std::uintptr_t>(response.data());
  REQUIRE(write_command(channel, kCreateId, {kTag, to_response, GENERATE(RDMA_PS_TCP, RDMA_PS_UDP)}) == 0);
  const std::uint32_t id = response[0];

  CHECK(write_command(channel, kWriteEvent, {id, RDMA_CM_EVENT_ESTABLISHED, 0}) == EINVAL);
  CHECK(write_command(channel, kWriteEvent, {id + 1, 18, 0}) == ENOENT);
  CHECK_FALSE(channel.has_event());
  // RDMA_CM_EVENT_USER, and RDMA_CM_EVENT_INTERNAL for rdma_resolve_addrinfo.
  for (const std::uint32_t type : {18U, 19U}) {
    REQUIRE(write_command(channel, kWriteEvent, {id, type | kStatus << 32U, 0x1122'3344'5566'7788}) == 0);
    CHECK(channel.has_event());
    REQUIRE(write_command(channel, kGetEvent, {to_response}) == 0);
    CHECK(std::vector(response.begin(), response.begin() + 7) ==
          std::vector<std::uint32_t>{kTag, 0, id, type, kStatus, 0x5566'7788, 0x1122'3344});
    CHECK_FALSE(channel.has_event());
  }
}

}  // namespace
}  // namespace rocemu::test
