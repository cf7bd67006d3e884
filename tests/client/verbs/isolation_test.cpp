// One client misbehaves, and the others keep their service and their bytes.
#include <netinet/in.h>

#include <csignal>
#include <random>

#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/mappings.hpp"
#include "tests/client/verbs/raw_client.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

/// The rings and doorbells of this process, by their addresses.
std::map<std::byte*, std::size_t> shared_with_daemon() {
  auto found = mappings_named("rocemu-rings");
  found.merge(mappings_named("rocemu-doorbell"));
  return found;
}

void check_service(Pair& pair, std::uint64_t seed) {
  fill_pattern(pair.a.bytes(0, 5000), seed);
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.mr->rkey, 5000);
  REQUIRE(has_pattern(pair.b.bytes(0, 5000), seed));
}

/// Ends the process, whose library could not be trusted with those rings.
[[noreturn]] void scribble_and_exit(unsigned seed) {
  std::mt19937 random{seed};
  Pair bystanders;
  const auto others = shared_with_daemon();
  Pair vandals;
  // Each keeps only the middle page of its memory registered.
  for (End* end : {&vandals.a, &vandals.b}) end->mr = register_memory(end->pd.get(), end->bytes(4096, 4096));
  const std::array<std::uint64_t, 6> likely{vandals.a.address(4096),
                                            vandals.b.address(8000),
                                            0,
                                            1,
                                            std::uint64_t{vandals.a.mr->lkey} << 32U | 4096,
                                            std::uint64_t{vandals.b.mr->rkey} << 32U};
  fill_pattern(vandals.a.bytes(4096, 4096), 1);

  for (std::uint64_t round = 0; round < 10; ++round) {
    for (const auto& [start, size] : shared_with_daemon()) {
      if (others.contains(start)) continue;
      for (std::uint64_t& word :
           std::span{reinterpret_cast<std::uint64_t*>(start), std::min<std::size_t>(size, 65536) / 8})
        word = random() % 4 == 0 ? random() * random() : likely.at(random() % likely.size());
    }
    check_service(bystanders, round);
  }
  const auto is_intact = [](End& end) {
    return is_zero(end.bytes(0, 4096)) && is_zero(end.bytes(8192, 8192));
  };
  _exit(is_intact(vandals.a) && is_intact(vandals.b) ? 0 : 1);
}

TEST_CASE("A client that scribbles over its rings reaches nothing outside its MRs") {
  Pair bystanders;
  const unsigned seed = GENERATE(range(0U, 20U));
  CHECK(holds_in_child([&] {
    scribble_and_exit(seed);
    return false;
  }));
  check_service(bystanders, seed);
}

TEST_CASE("Another client's handles name nothing") {
  Pair bystanders;
  RawClient client;
  client.open();
  for (std::uint32_t number = 0; number < 16; ++number) {
    const abi::Handle handle{number};
    for (std::uint32_t kind = 0; kind < abi::kObjectKinds; ++kind)
      CHECK_THROWS_WITH(client.control.call(abi::Destroy{abi::ObjectKind{kind}, handle}),
                        has_text("this context has no"));
    CHECK_THROWS_WITH(client.control.call(abi::QueryQp{handle}), has_text("this context has no"));
  }
  check_service(bystanders, 1);
}

TEST_CASE("Another client's keys open nothing") {
  Pair bystanders;
  check_service(bystanders, 1);
  Pair thieves;
  SECTION("as remote keys") {
    thieves.expect_denial(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ), bystanders.b.address(),
                          bystanders.b.mr->rkey, 8);
  }
  SECTION("as local keys") {
    REQUIRE(thieves.a.post(thieves.request(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ)),
                           {bystanders.a.at(0, 8)}) == 0);
    thieves.a.expect(1, IBV_WC_LOC_PROT_ERR);
  }
  CHECK((is_zero(thieves.a.memory) && is_zero(thieves.b.memory)));
  CHECK((has_pattern(bystanders.a.bytes(0, 5000), 1) && has_pattern(bystanders.b.bytes(0, 5000), 1)));
  check_service(bystanders, 2);
}

TEST_CASE("A client that stops polling its CQ fails alone") {
  Pair bystanders;
  Pair idlers;
  const Owned<ibv_cq> tiny =
      own(ibv_create_cq(idlers.b.context.get(), 1, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_qp_init_attr init = idlers.b.qp_init();
  init.recv_cq = tiny.get();
  idlers.b.qp = own(ibv_create_qp(idlers.b.pd.get(), &init), "ibv_create_qp");
  idlers.reconnect();
  for (std::uint64_t round = 0; round < 8; ++round) REQUIRE(idlers.b.post_receive(round, {}) == 0);
  for (std::uint64_t round = 0; round < 8; ++round) REQUIRE(idlers.a.post(idlers.request(IBV_WR_SEND)) == 0);
  CHECK(idlers.b.next_event().event_type == IBV_EVENT_CQ_ERR);
  check_service(bystanders, 1);
  idlers.b.qp.reset();
}

/// A TCP connection on loopback whose reader never reads. The last close of `sender` waits for an hour, or
/// until this is destroyed.
struct LingeringSocket {
  LingeringSocket() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    REQUIRE((bind(listener.get(), name, size) == 0 && listen(listener.get(), 1) == 0 &&
             getsockname(listener.get(), name, &size) == 0 && connect(sender.get(), name, size) == 0));
    const std::vector<std::byte> filler(1 << 20);
    while (send(sender.get(), filler.data(), filler.size(), MSG_DONTWAIT) > 0) {
    }
    constexpr linger kAnHour{.l_onoff = 1, .l_linger = 3600};
    REQUIRE(setsockopt(sender.get(), SOL_SOCKET, SO_LINGER, &kAnHour, sizeof kAnHour) == 0);
  }

  os::UniqueFd sender{socket(AF_INET, SOCK_STREAM, 0)};
  os::UniqueFd listener{socket(AF_INET, SOCK_STREAM, 0)};
};

/// More than `os::send_message` takes, and than the daemon has room for.
void send_behind_six_others(const os::UniqueFd& socket, int descriptor) {
  std::array<int, 7> descriptors{};
  descriptors.fill(STDERR_FILENO);
  descriptors.back() = descriptor;
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(sizeof descriptors), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::array<std::byte, CMSG_SPACE(sizeof descriptors)> control{};
  std::memcpy(control.data(), &header, sizeof header);
  std::memcpy(&control.at(CMSG_LEN(0)), descriptors.data(), sizeof descriptors);
  abi::RequestHeader request;
  iovec part{&request, sizeof request};
  const msghdr message{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  REQUIRE(sendmsg(socket.get(), &message, 0) > 0);
}

TEST_CASE("A descriptor that is slow to close holds up no other client") {
  Pair bystanders;
  RawClient client;
  const RawClient unattached;
  client.open();
  const std::uint64_t guid = client.first_guid();
  const os::UniqueFd& socket = client.control.socket();
  LingeringSocket slow;
  const std::array passed{slow.sender.get()};
  {
    // So that the daemon's close is the last.
    const PausedDaemon paused;
    SECTION("in a request that takes none") { send_request(socket, abi::ListPorts{}, passed); }
    SECTION("as memory") { send_request(unattached.control.socket(), abi::OpenDevice{.guid = guid}, passed); }
    SECTION("as an MR's file") { send_request(socket, abi::MapMr{}, passed); }
    SECTION("as an XRC domain's file") { send_request(socket, abi::OpenXrcDomain{.may_create = 1}, passed); }
    SECTION("in an empty message") { os::send_message(socket, {}, {}, passed); }
    SECTION("among too many") { send_behind_six_others(socket, passed[0]); }
    SECTION("in a message that is never read") {
      send_request(socket, abi::CloseDevice{});
      send_request(socket, abi::ListPorts{}, passed);
    }
    slow.sender.reset();
  }
  for (std::uint64_t round = 0; round < 5; ++round) {
    const RawClient newcomer;
    const os::UniqueFd memory{open("/proc/self/mem", O_RDWR)};
    send_request(newcomer.control.socket(), abi::OpenDevice{.guid = guid}, std::array{memory.get()});
    REQUIRE(await_reply(newcomer.control.socket()).error == 0);
    check_service(bystanders, round);
  }
}

/// Opens a device on a connection that some process has made, and names an identity page that every fork of
/// this process has. Returns whether the daemon would reach memory by the id of that process.
bool gets_direct_access(const os::UniqueFd& connection) {
  static std::uint64_t identity_page = 0;
  RawClient observer;
  const os::UniqueFd memory{open("/proc/self/mem", O_RDWR)};
  send_request(connection,
               abi::OpenDevice{observer.first_guid(), reinterpret_cast<std::uintptr_t>(&identity_page)},
               std::array{memory.get()});
  REQUIRE(await_reply(connection).error == 0);
  const bool is_direct =
      observer.report(abi::Report::Subject::kStatus).find("process_vm") != std::string::npos;
  send_request(connection, abi::CloseDevice{});
  await_reply(connection);
  return is_direct;
}

bool connect_to_daemon(const os::UniqueFd& socket) {
  const os::UnixAddress address{os::socket_path_from_environment()};
  return connect(socket.get(), address.get(), address.size()) == 0;
}

/// A child that does nothing, under that id. Only in a pid namespace that the test has to itself.
class Sleeper {
 public:
  explicit Sleeper(pid_t wanted) {
    std::string first_process;
    std::ifstream{"/proc/1/comm"} >> first_process;
    REQUIRE(first_process == "rocemu");
    std::ofstream{"/proc/sys/kernel/ns_last_pid"} << wanted - 1;
    pid_ = start_child([] { return pause() == 0; });
    CHECK(pid_ == wanted);
  }
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper() {
    kill(pid_, SIGKILL);
    status_of(pid_);
  }

 private:
  pid_t pid_;
};

TEST_CASE("The daemon uses a process id only for the process that connected", "[.own-pids]") {
  const os::UniqueFd connection = os::open_socket();
  SECTION("which it does") {
    REQUIRE(connect_to_daemon(connection));
    CHECK(gets_direct_access(connection));
  }
  SECTION("not for its successor under that id") {
    const pid_t first = start_child([&] { return connect_to_daemon(connection); });
    REQUIRE(status_of(first) == 0);
    const Sleeper successor{first};
    CHECK_FALSE(gets_direct_access(connection));
  }
  SECTION("nor for another process that has come by the connection") {
    const pid_t first = start_child([&] { return connect_to_daemon(connection) && raise(SIGSTOP) == 0; });
    waitpid(first, nullptr, WUNTRACED);
    CHECK_FALSE(gets_direct_access(connection));
    kill(first, SIGCONT);
    CHECK(status_of(first) == 0);
  }
}

constexpr gid_t kNoGroup = 65534;

TEST_CASE("Privileges that a process gains after it has connected do not count", "[.own-pids-as-root]") {
  const os::UniqueFd connection = os::open_socket();
  REQUIRE((setegid(kNoGroup) == 0 && connect_to_daemon(connection) && setegid(0) == 0));
  CHECK_FALSE(gets_direct_access(connection));
}

TEST_CASE("The daemon opens no file for a process that has given its privileges up", "[.own-pids-as-root]") {
  static std::uint64_t identity_page = 0;
  RawClient client;
  const os::UniqueFd memory{open("/proc/self/mem", O_RDWR)};
  std::array<os::UniqueFd, 3> shared;
  client.control.call(abi::OpenDevice{client.first_guid(), reinterpret_cast<std::uintptr_t>(&identity_page)},
                      std::array{memory.get()}, shared);
  const abi::Handle pd = client.control.call(abi::AllocPd{}).handle;
  const os::UniqueFd file = os::create_sealed_memory("region", 4096);
  const os::UniqueFd name{open(fmt::format("/proc/self/fd/{}", file.get()).c_str(), O_PATH)};
  const auto map = [&] {
    const abi::Handle mr = client.control.call(abi::RegisterMr{.pd = pd, .length = 4096}).handle;
    client.control.call(abi::MapMr{.mr = mr, .length = 4096}, std::array{name.get()});
  };
  CHECK_NOTHROW(map());
  REQUIRE(setegid(kNoGroup) == 0);
  CHECK_THROWS_WITH(map(), has_text("only for a client with its own privileges"));
  REQUIRE(setegid(0) == 0);
}

/// Keeps what `create` gives until that is null, and returns the errno.
template <typename Object, typename Create>
int hoard(std::vector<Owned<Object>>& kept, Create create) {
  while (Object* object = create()) kept.emplace_back(object);
  return errno;
}

bool another_process_is_served() {
  return holds_in_child([] { return End{0, {}}.qp != nullptr; });
}

TEST_CASE("One process gets half of the daemon's descriptors", "[.capped]") {
  Pair pair;
  std::vector<Owned<ibv_comp_channel>> channels;
  CHECK(hoard(channels, [&] { return ibv_create_comp_channel(pair.a.context.get()); }) == EMFILE);
  CHECK(channels.size() == (128 - (2 * 9)) / 2);
  CHECK_THROWS_WITH(RawClient{}.open(), has_text("one process may hold 128 of the daemon's descriptors"));
  CHECK(another_process_is_served());
  check_service(pair, 1);
  channels.clear();
  Pair{}.deliver();
}

TEST_CASE("One open device gets a quarter of the daemon's address space for its rings", "[.capped]") {
  Pair pair;
  std::vector<Owned<ibv_cq>> queues;
  CHECK(hoard(queues, [&] { return ibv_create_cq(pair.a.context.get(), 1 << 20, nullptr, nullptr, 0); }) ==
        ENOMEM);
  // Each takes 128 MiB of the 1,024, and the first ring has an arena of its own.
  CHECK(queues.size() == 7);
  CHECK(another_process_is_served());
  check_service(pair, 1);
}

}  // namespace

}  // namespace rocemu::test
