// SDP's greetings and messages, into the state machine of rocemu-sdp.
#include "tests/fuzz/input.hpp"
#include "tests/support/sdp_pair.hpp"
#include "tools/sdp/stream_error.hpp"

namespace rocemu::fuzz {
namespace {

void damage_greeting(Input& input, test::SdpPair& pair) {
  const wire::SdpMid mid = input.flag() ? wire::SdpMid::kHello : wire::SdpMid::kHelloAck;
  Frame greeting = pair.sides[1].stream.greeting(mid);
  input.damage(greeting);
  pair.sides[0].stream.start(clients::sdp::read_greeting(mid, greeting), pair.now);
}

void check_orderly_end(test::SdpPair& pair) {
  pair.is_stalled = {};
  for (test::SdpSide& side : pair.sides) side.stream.shut_down();
  insist(pair.settle(), "two SDP streams fall silent");
  for (const std::size_t index : {0U, 1U}) {
    const test::SdpSide& side = pair.sides.at(index);
    insist(side.is_in_order && side.delivered == pair.sides.at(1 - index).written && side.stream.is_closed(),
           "an SDP stream delivers every byte in order, and closes");
  }
}

}  // namespace

// Two streams talk, which gives well-formed messages to damage. Only damage may end a stream.
void sdp(Bytes bytes) {
  Input input{bytes};
  test::SdpPair pair{[&](std::size_t bound) { return input.below(bound); }};
  const bool may_damage = input.flag();
  try {
    if (may_damage && input.flag()) damage_greeting(input, pair);
    while (input.has_more()) {
      pair.step();
      const std::uint32_t choice = input.below(32);
      auto& sends = pair.sides.at(choice % 2).sends;
      if (choice < 2) pair.is_stalled.at(choice) = input.flag();
      if (choice >= 30 && may_damage && !sends.empty()) input.damage(sends.back());
    }
    if (!may_damage) check_orderly_end(pair);
  } catch (const clients::sdp::StreamError&) {
    if (!may_damage) throw;
  } catch (const test::SdpQpFailure&) {
    if (!may_damage) throw;
  }
}

}  // namespace rocemu::fuzz
