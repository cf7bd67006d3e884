// Atomics on one word through several devices, which `--threads` runs side by side.
#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("Atomics lose no update on a word that two devices have registered") {
  constexpr std::uint64_t kRounds = 400;
  constexpr std::uint64_t kDepth = 16;
  std::array<Pair, 2> pairs{Pair{{.second_device = 0}}, Pair{{.second_device = 1}}};
  End& owner = pairs[0].b;
  const auto second_region = register_memory(pairs[1].b.pd.get(), owner.memory, kAllAccess);
  const std::array keys{owner.mr->rkey, second_region->rkey};

  for (std::uint64_t round = 0; round < kRounds; ++round) {
    for (std::uint64_t count = 0; count < 2 * kDepth; ++count) {
      const Pair& pair = pairs.at(count % 2);
      ibv_send_wr add = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD);
      add.wr.atomic = {.remote_addr = owner.address(), .compare_add = 1, .rkey = keys.at(count % 2)};
      REQUIRE(pair.a.post(add, {pair.a.at(0, 8)}) == 0);
    }
    for (std::uint64_t count = 0; count < 2 * kDepth; ++count) pairs.at(count % 2).a.expect(1);
  }
  CHECK(owner.word(0) == 2 * kDepth * kRounds);
}

}  // namespace
}  // namespace rocemu::test
