// Two SDP streams against each other, with seeded settings and a seeded order of events.
#include <random>

#include "tests/support/sdp_pair.hpp"
#include "tests/support/test.hpp"

namespace rocemu::test {
namespace {

SdpPair::Choose choices_from(unsigned seed) {
  return [random = std::mt19937{seed}](std::size_t bound) mutable { return random() % bound; };
}

void take_steps(SdpPair& pair, int count) {
  while (count-- > 0) pair.step();
}

TEST_CASE("Two SDP streams deliver every byte in order and close, however their readers stall", "[sdp]") {
  clients::sdp::SourceCounts total;
  unsigned resizes = 0;
  // With the first seed, both sides cancel at once while both readers have stalled.
  std::vector<unsigned> seeds{41341};
  for (unsigned seed = 0; seed < 300; ++seed) seeds.push_back(seed);
  for (const unsigned seed : seeds) {
    CAPTURE(seed);
    SdpPair pair{choices_from(seed)};
    const std::uint32_t first_size = pair.sides[0].stream.peer_buffer_size();
    for (const auto& stalled : {std::array{false, false}, {true, false}, {true, true}, {false, true}}) {
      pair.is_stalled = stalled;
      take_steps(pair, 400);
      // The two sides must fall silent, and a stalled reader must not hold up the other direction.
      REQUIRE(pair.settle());
      for (const std::size_t index : {0U, 1U}) {
        SdpSide& side = pair.sides.at(index);
        // This throws if a SrcAvailCancel has been left without an answer.
        REQUIRE_NOTHROW(side.stream.expire(kNever - Time{1}));
        // A side with only three receives looks stalled itself to a stalled peer; see
        // `SdpCredits::needs_update`.
        const bool may_wait = stalled.at(index) || (stalled.at(1 - index) && side.bufs() == 3);
        if (!may_wait) REQUIRE(side.delivered == pair.sides.at(1 - index).written);
      }
    }
    pair.is_stalled = {};
    for (SdpSide& side : pair.sides) {
      side.stream.shut_down();
      take_steps(pair, seed % 2 == 0 ? 200 : 0);
    }
    REQUIRE(pair.settle());

    for (const std::size_t index : {0U, 1U}) {
      const SdpSide& side = pair.sides.at(index);
      REQUIRE(side.delivered == pair.sides.at(1 - index).written);
      REQUIRE((side.is_in_order && side.stream.is_at_end() && side.stream.is_closed()));
      const clients::sdp::SourceCounts& sent = side.stream.sent();
      REQUIRE(sent.copied + sent.read_by_peer == side.written);
      total.read_by_peer += sent.read_by_peer;
      total.cancels += sent.cancels;
      total.declined += sent.declined;
    }
    REQUIRE((pair.sides[0].stream.should_disconnect() || pair.sides[1].stream.should_disconnect()));
    resizes += pair.sides[0].stream.peer_buffer_size() > first_size ? 1U : 0U;
  }
  CHECK(std::min({total.read_by_peer, total.cancels, total.declined, std::uint64_t{resizes}}) > 20);
}

}  // namespace
}  // namespace rocemu::test
