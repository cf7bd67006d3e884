// The daemon does not trust what comes over its socket.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include <cstring>
#include <random>

#include "emulator/abi/cm.hpp"
#include "emulator/abi/doorbell.hpp"
#include "emulator/os/shared_memory.hpp"
#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/raw_client.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A malformed request is refused with its reason") {
  RawClient client;
  const abi::RequestHeader newer{.version = abi::kVersion + 1};
  CHECK(
      client.exchange(os::bytes_of(newer)) ==
      std::pair<int, std::string>{EPROTO, fmt::format("the client has ring version {}, and the daemon has {}",
                                                      abi::kVersion + 1, abi::kVersion)});
  CHECK(client.exchange(os::bytes_of('x')).first == EPROTO);
  CHECK(client.exchange(os::bytes_of(abi::RequestHeader{.type = abi::RequestType{99}})).first == EPROTO);
  CHECK_THROWS_WITH(client.control.call(abi::AllocPd{}), has_text("no device open"));
  CHECK_THROWS_WITH(client.open("/proc/self/status"), has_text("not one of /proc/self/mem"));
  CHECK_THROWS_WITH(client.open("/dev/null"), has_text("not one of /proc/self/mem"));
}

TEST_CASE("Random requests and a scribbled doorbell do not harm another client") {
  const Pair bystanders;
  RawClient client;
  const std::array<os::UniqueFd, 3> shared = client.open();
  CHECK(ftruncate(shared[0].get(), 0) == -1);
  const os::Mapping doorbell{shared[0]};
  std::memset(doorbell.data(), 0xFF, doorbell.size());

  constexpr std::array kSizes{sizeof(abi::Done),     sizeof(abi::Destroy),        sizeof(abi::CreateSrq),
                              sizeof(abi::CreateAh), sizeof(abi::RegisterMr),     sizeof(abi::CreateQp),
                              sizeof(abi::ModifyQp), sizeof(abi::AttachToGroup),  sizeof(abi::SetCmOption),
                              sizeof(abi::BindCmId), sizeof(abi::ResolveAddress), sizeof(abi::Connect),
                              sizeof(abi::Reject),   sizeof(abi::ReregisterMr),   sizeof(abi::LocateOnDemand),
                              sizeof(abi::Resize),   sizeof(abi::CreateCq),       sizeof(abi::Report)};
  constexpr auto kTypes = static_cast<unsigned>(abi::RequestType::kWriteCmEvent) + 2;
  std::mt19937 random{GENERATE(1U, 2U)};
  int served = 0;
  for (int round = 0; round < 20000; ++round) {
    const abi::RequestHeader header{.type = static_cast<abi::RequestType>(random() % kTypes)};
    if (header.type == abi::RequestType::kCloseDevice) continue;
    std::vector<std::uint32_t> body(kSizes.at(random() % kSizes.size()) / 4);
    for (std::uint32_t& word : body)
      word = static_cast<std::uint32_t>(random() % 8 == 0 ? random() : random() % 8);
    served += client.exchange(os::bytes_of(header), std::as_bytes(std::span{body})).first == 0 ? 1 : 0;
  }
  CHECK(served > 100);
  bystanders.deliver();
}

TEST_CASE("A doorbell with every bit set is collected a part at a time, and no QP is passed over") {
  const auto doorbell = std::make_unique<abi::Doorbell>();
  for (std::uint32_t qpn = 1; qpn < abi::kQpNumberLimit; ++qpn) doorbell->ring(qpn);
  abi::Doorbell::Cursor cursor;
  std::vector<unsigned> visits(abi::kQpNumberLimit);
  std::size_t most_at_once = 0;
  const auto collect = [&] {
    std::size_t count = 0;
    doorbell->collect(cursor, [&](std::uint32_t qpn) {
      ++visits.at(qpn);
      ++count;
    });
    most_at_once = std::max(most_at_once, count);
  };
  SECTION("each comes once") {
    while (doorbell->is_ringing()) collect();
    CHECK(std::ranges::count(visits, 1U) == abi::kQpNumberLimit - 1);
  }
  SECTION("although the lowest ring again and again") {
    for (std::uint32_t turn = 0; turn <= abi::kQpNumberLimit / abi::Doorbell::kMostCollected; ++turn) {
      collect();
      for (std::uint32_t qpn = 1; qpn < 2 * abi::Doorbell::kMostCollected; ++qpn) doorbell->ring(qpn);
    }
    CHECK(std::ranges::count(visits, 0U) == 1);
  }
  CHECK(most_at_once <= abi::Doorbell::kMostCollected + 64);
}

std::size_t occurrences(std::string_view part, std::string_view text) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST_CASE("Other clients are served while a long report is made") {
  constexpr std::size_t kCreated = 4000;
  RawClient owner;
  owner.open();
  const abi::Handle pd = owner.control.call(abi::AllocPd{}).handle;
  const abi::Handle cq = owner.control.call(abi::CreateCq{.depth = 1}).handle;
  for (std::size_t count = 0; count < kCreated; ++count)
    owner.control.call(abi::CreateQp{abi::QpType::kUc, pd, cq, cq});

  using enum abi::Report::Subject;
  for (const auto& [subject, listed] : {std::pair<abi::Report::Subject, std::size_t>{kStatus, kCreated},
                                        {kQps, 1024},
                                        {kBusyQps, 0},
                                        {kIncidents, 0}}) {
    RawClient asker;
    RawClient other;
    REQUIRE(asker.first_guid() == other.first_guid());
    // It lists descriptors in the order in which they have become ready.
    const os::UniqueFd replies{epoll_create1(0)};
    {
      const PausedDaemon paused;
      for (const RawClient* client : {&asker, &other}) {
        epoll_event wanted{.events = EPOLLIN, .data = {.fd = client->control.socket().get()}};
        REQUIRE(epoll_ctl(replies.get(), EPOLL_CTL_ADD, wanted.data.fd, &wanted) == 0);
      }
      send_request(asker.control.socket(), abi::Report{.subject = subject});
      send_request(other.control.socket(), abi::ListPorts{});
    }
    epoll_event first{};
    REQUIRE(epoll_wait(replies.get(), &first, 1, kWaitLimitMs) == 1);
    CHECK(int{first.data.fd} == other.control.socket().get());
    const std::string report = text_in(await_reply(asker.control.socket()).descriptors.at(0));
    CHECK(occurrences(R"("type":"UC","state":"RESET")", report) == listed);
  }
}

// On hardware the ACK is back long before a program can have made that system call. An engine that has lost
// its core while it polled looks for requests after its very next turn, so this bites under --poll.
TEST_CASE("A request that stops a QP does not overtake the ACK of a message that has arrived",
          "[overtaking]") {
  CAPTURE(GENERATE(range(0, 8)));
  Pair pair;
  REQUIRE(pair.b.post_receive(2, {}) == 0);
  std::jthread stopper;
  {
    const PausedDaemon paused;
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
    std::atomic<pid_t> thread = 0;
    stopper = std::jthread{[&] {
      thread = gettid();
      pair.a.move_to(IBV_QPS_ERR);
    }};
    wait_until([&] { return thread != 0 && scheduling_state(thread) == 'S'; });
  }
  stopper.join();
  pair.b.expect(2);
  pair.a.expect(1);
}

TEST_CASE("A client cannot reach another's rdma_cm ids") {
  RawClient owner;
  RawClient other;
  std::array<os::UniqueFd, 2> sockets;
  const abi::CmChannel channel =
      owner.control.call(abi::OpenCmChannel{}, {}, std::span{sockets}.first(1)).channel;
  const abi::CmChannel others =
      other.control.call(abi::OpenCmChannel{}, {}, std::span{sockets}.last(1)).channel;
  const abi::CmId id = owner.control.call(abi::CreateCmId{channel, abi::PortSpace::kTcp}).id;
  const auto is_unknown = has_text("no such id");
  CHECK_THROWS_WITH(other.control.call(abi::Listen{id}), is_unknown);
  CHECK_THROWS_WITH(other.control.call(abi::MigrateCmId{id, others}), is_unknown);
  CHECK_THROWS_WITH(other.control.call(abi::DestroyCmId{id}), is_unknown);
  CHECK_NOTHROW(owner.control.call(abi::DestroyCmId{id}));
}

TEST_CASE("A client that never reads its replies is disconnected") {
  const Pair bystanders;
  const RawClient client;
  while (os::send_message(client.control.socket(), os::bytes_of(abi::RequestHeader{}))) {
  }
  CHECK((errno == EPIPE || errno == ECONNRESET));
  bystanders.deliver();
}

}  // namespace
}  // namespace rocemu::test
