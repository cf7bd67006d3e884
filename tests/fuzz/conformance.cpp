// What `rocemu conform` reads: a peer's frames, and a simulator's messages.
#include "emulator/daemon/netdev/simulator_link.hpp"
#include "tests/conformance/core_peer.hpp"
#include "tests/fuzz/input.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::fuzz {

// Most damage gets a right ICRC, or no case would see more than that check.
void peers(Bytes bytes) {
  static const std::vector<conformance::ConformanceCase> cases = conformance::all_cases();
  Input input{bytes};
  const conformance::ConformanceCase& chosen = cases[input.below(cases.size())];
  const auto damage = [&](Frame& frame) {
    if (input.below(4) != 3) return;
    input.spoil(MutableBytes{frame}
                    .subspan(wire::kUsualBthOffset)
                    .first(std::min<std::size_t>(frame.size() - wire::kUsualBthOffset, 96)));
    wire::seal(MutableBytes{frame}.subspan(wire::kEthernetHeaderSize));
    if (input.below(8) == 7) input.damage(frame);
  };
  const conformance::CaseResult result = test::CorePeer{{.frame = damage}}.run(chosen);
  insist(result.duration < std::chrono::minutes{2}, "a case ends within its time limits");
}

void simulators(Bytes bytes) {
  Input input{bytes};
  netdev::SimulatorLink link{{}};
  try {
    for (Time time{}; input.has_more(); time += input.pause()) {
      const bool is_step = input.flag();
      Frame message(4 + (is_step ? 12 : input.below(200)));
      wire::Writer out{message};
      out.write<2>(is_step ? 2 : 1);
      out.write<2>(message.size() - 4);
      if (is_step) out.write<8>(static_cast<std::uint64_t>(time.count()));
      if (input.below(4) == 3) input.damage(message);
      const std::size_t cut = input.below(message.size() + 1);
      const Time before = link.now();
      link.feed(Bytes{message}.first(cut));
      link.feed(Bytes{message}.subspan(cut));
      insist(link.now() >= before, "a simulator's time never goes back");
      if (!link.is_stepping()) continue;
      link.receive();
      link.transmit(link.transmit_buffers().first(
          std::min<std::size_t>(link.transmit_buffers().size(), input.below(4))));
      link.end_step(input.flag() ? kNever : time);
      link.take_output(link.output().size());
    }
  } catch (const std::runtime_error& error) {
    insist(std::string_view{error.what()}.starts_with("the simulator has broken"),
           "only the framing is refused");
  }
}

}  // namespace rocemu::fuzz
