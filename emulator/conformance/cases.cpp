#include "emulator/conformance/cases.hpp"

#include "emulator/conformance/case_run.hpp"
#include "emulator/conformance/cases/groups.hpp"

namespace rocemu::conformance {

std::vector<ConformanceCase> all_cases() {
  std::vector<ConformanceCase> cases;
  for (const CaseGroup group :
       {responder_message_cases(), responder_sequence_cases(), responder_error_cases(), packet_cases(),
        requester_message_cases(), requester_recovery_cases(), unreliable_cases(), cm_cases()})
    cases.insert(cases.end(), group.begin(), group.end());
  return cases;
}

CaseResult run_case(const ConformanceCase& chosen, TesterPort& port, TestedPeer& peer, Time patience,
                    std::uint16_t serial) {
  CaseRun run{port, peer, patience, serial};
  const Time start = run.now();
  CaseResult result;
  try {
    if (peer.host() != nullptr) run.await_peer();
    chosen.script(run);
    result = {.outcome = run.notes.empty() ? CaseOutcome::kPass : CaseOutcome::kNote,
              .message = fmt::format("{}", fmt::join(run.notes, "; ")),
              .is_memory_unchecked = run.is_memory_unchecked};
  } catch (const CaseFailure& failure) {
    result = {.outcome = CaseOutcome::kFail,
              .message = failure.what(),
              .expected = failure.expected,
              .seen = failure.seen};
  } catch (const CaseSkip& skip) {
    result = {.outcome = CaseOutcome::kSkip, .message = skip.what()};
  }
  result.duration = run.now() - start;
  result.steps = run.frames.take_steps();
  return result;
}

}  // namespace rocemu::conformance
