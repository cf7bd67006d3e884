// The conformance cases against our own core, and against peers that are wrong or merely different.
#include <set>

#include "emulator/conformance/fixed_peer.hpp"
#include "tests/conformance/quirks.hpp"
#include "tests/support/test.hpp"

namespace rocemu::test {
namespace {

using conformance::all_cases;
using conformance::CaseOutcome;
using conformance::CaseResult;
using conformance::ConformanceCase;

ConformanceCase case_called(std::string_view name) {
  const std::vector<ConformanceCase> cases = all_cases();
  const auto found = std::ranges::find(cases, name, &ConformanceCase::name);
  REQUIRE(found != cases.end());
  return *found;
}

TEST_CASE("Our core passes every conformance case, without a note", "[conformance]") {
  CorePeer peer{{}, /*is_ipv6=*/GENERATE(false, true)};
  std::set<std::string_view> names;
  for (const ConformanceCase& each : all_cases()) {
    const CaseResult result = peer.run(each);
    INFO(each.name << ": " << result.message);
    CHECK(result.outcome == CaseOutcome::kPass);
    CHECK(names.insert(each.name).second);
  }
}

TEST_CASE("Each planted bug fails the case that is meant for it", "[conformance]") {
  for (const PlantedBug& bug : planted_bugs()) {
    const CaseResult result = CorePeer{bug.quirk}.run(case_called(bug.finder));
    INFO(bug.name << ": " << result.message);
    CHECK(result.outcome == CaseOutcome::kFail);
  }
}

TEST_CASE("A peer that differs lawfully fails no case", "[conformance]") {
  for (const LawfulVariant& variant : lawful_variants()) {
    CorePeer peer{variant.quirk};
    for (const ConformanceCase& each : all_cases()) {
      const CaseResult result = peer.run(each);
      INFO(variant.name << ", " << each.name << ": " << result.message);
      CHECK(result.outcome <= CaseOutcome::kNote);
    }
  }
}

TEST_CASE("A peer that is cut off passes no case", "[conformance]") {
  const auto drop = [](CorePeer& /*peer*/, ScriptPacket& /*packet*/) { return false; };
  CorePeer peer{{.arriving = drop, .leaving = drop}};
  for (const ConformanceCase& each : all_cases()) {
    const CaseResult result = peer.run(each);
    INFO(each.name << ": " << result.message);
    CHECK(result.outcome == CaseOutcome::kFail);
    CHECK(result.duration <= 3 * CorePeer::kPatience);
  }
}

TEST_CASE("A flood or rubbish fails its case, is named, and leaves few steps", "[conformance]") {
  Quirk quirk;
  std::string seen;
  SECTION("a flood of ACKs that are each harmless") {
    quirk.arriving = [](CorePeer& peer, ScriptPacket& /*packet*/) {
      for (int count = 0; count < 5000; ++count) peer.emit_ack(peer.expected_psn().previous());
      return true;
    };
    seen = "a flood";
  }
  SECTION("a frame that is cut short") {
    quirk.frame = [](std::vector<std::byte>& frame) { frame.resize(50); };
    seen = "a malformed frame";
  }
  SECTION("a frame for another UDP port") {
    quirk.frame = [](std::vector<std::byte>& frame) { std::swap(frame.at(36), frame.at(37)); };
    seen = "not RoCE for the tester";
  }
  const CaseResult result = CorePeer{quirk}.run(case_called("responder.gap"));
  CHECK_THAT(result.seen, has_text(seen));
  CHECK(result.steps.size() <= 100);
}

TEST_CASE("A design with no host passes the cases that it can serve, and the others are skipped",
          "[conformance]") {
  using enum abi::Access;
  const auto [operations, least] =
      GENERATE(table<conformance::AccessFlags, int>({{{kRemoteWrite}, 40},
                                                     {{kRemoteRead}, 20},
                                                     {{kRemoteAtomic}, 15},
                                                     {{kRemoteWrite, kRemoteRead}, 60},
                                                     {conformance::kRemoteAccess, 70}}));
  CorePeer core;
  const conformance::PeerQp plan{
      .tester_qpn = wire::Qpn{9}, .receive_psn = wire::Psn{77}, .mtu = 1024, .reads = 1};
  const conformance::PeerRegion region = core.reset();
  conformance::FixedPeer design{{core.create_qp({}, plan), region, operations}, [&] {
                                  core.reset();
                                  core.create_qp({}, plan);
                                }};
  int passed = 0;
  for (const ConformanceCase& each : all_cases()) {
    const CaseResult result = run_case(each, core, design, CorePeer::kPatience, 1);
    INFO(each.name << ": " << result.message);
    CHECK((result.outcome == CaseOutcome::kPass || result.outcome == CaseOutcome::kSkip));
    passed += result.outcome == CaseOutcome::kPass ? 1 : 0;
  }
  CHECK(passed >= least);
}

}  // namespace
}  // namespace rocemu::test
