// Very many connections, one after another.
#include <filesystem>
#include <iterator>

#include "tests/client/ucma/fixture.hpp"

namespace rocemu::test {
namespace {

struct Footprint {
  std::ptrdiff_t descriptors = 0;
  long resident_bytes = 0;
};

Footprint footprint_of(pid_t process) {
  const std::filesystem::path folder = fmt::format("/proc/{}", process);
  long pages = 0;
  std::ifstream{folder / "statm"} >> pages >> pages;
  return {.descriptors = std::distance(std::filesystem::directory_iterator{folder / "fd"}, {}),
          .resident_bytes = pages * sysconf(_SC_PAGESIZE)};
}

TEST_CASE("10,000 connections to one port all succeed, and the daemon does not grow", "[.churn]") {
  const pid_t daemon = daemon_pid();
  ListenerAndCaller m;
  const auto connect = [&](int count) {
    for (int number = 0; number < count; ++number) {
      // A channel for each, as sockets over RDMA have.
      const Channel channel;
      Id caller{channel};
      caller.resolve(channel, {kFirst, m.listener.port()}, Address{kSecond});
      caller.create_qp();
      REQUIRE(caller.connect() == 0);
      m.take_request();
      REQUIRE(m.callee->accept() == 0);
      channel.expect(RDMA_CM_EVENT_ESTABLISHED);
      m.server.expect(RDMA_CM_EVENT_ESTABLISHED);
      caller.send(std::to_string(number));
      REQUIRE(m.callee->await_text() == std::to_string(number));
      REQUIRE(rdma_disconnect(caller.get()) == 0);
      m.server.expect(RDMA_CM_EVENT_DISCONNECTED);
      m.callee.reset();
      channel.expect(RDMA_CM_EVENT_DISCONNECTED);
    }
  };

  // By then time-wait holds as many connections as it ever will, give or take the changing pace.
  connect(2000);
  const Footprint early = footprint_of(daemon);
  connect(8000);
  wait_until([&] { return footprint_of(daemon).descriptors <= early.descriptors; });
  const Footprint late = footprint_of(daemon);
  fmt::print("descriptors: {} then {}; resident KiB: {} then {}\n", early.descriptors, late.descriptors,
             early.resident_bytes >> 10, late.resident_bytes >> 10);
  CHECK(late.resident_bytes - early.resident_bytes < 2 << 20);
}

}  // namespace
}  // namespace rocemu::test
