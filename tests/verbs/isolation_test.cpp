// One client misbehaves, and the others keep their service and their bytes.
#include <random>

#include "tests/verbs/mappings.hpp"
#include "tests/verbs/raw_client.hpp"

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
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.region->rkey, 5000);
  REQUIRE(has_pattern(pair.b.bytes(0, 5000), seed));
}

/// Ends the process, whose library could not be trusted with those rings.
[[noreturn]] void scribble_and_exit(unsigned seed) {
  std::mt19937 random{seed};
  Pair bystanders;
  const auto others = shared_with_daemon();
  Pair vandals;
  // Each keeps only the middle page of its memory registered.
  for (End* end : {&vandals.a, &vandals.b})
    end->region = register_memory(end->domain.get(), end->bytes(4096, 4096));
  const std::array<std::uint64_t, 6> likely{vandals.a.address(4096),
                                            vandals.b.address(8000),
                                            0,
                                            1,
                                            std::uint64_t{vandals.a.region->lkey} << 32U | 4096,
                                            std::uint64_t{vandals.b.region->rkey} << 32U};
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

TEST_CASE("A client that scribbles over its rings reaches nothing outside its regions") {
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
                          bystanders.b.region->rkey, 8);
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
  idlers.b.qp = own(ibv_create_qp(idlers.b.domain.get(), &init), "ibv_create_qp");
  idlers.reconnect();
  for (std::uint64_t round = 0; round < 8; ++round) REQUIRE(idlers.b.post_receive(round, {}) == 0);
  for (std::uint64_t round = 0; round < 8; ++round) REQUIRE(idlers.a.post(idlers.request(IBV_WR_SEND)) == 0);
  CHECK(idlers.b.next_event().event_type == IBV_EVENT_CQ_ERR);
  check_service(bystanders, 1);
  idlers.b.qp.reset();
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
