// The library of cases, and how one is run.
#pragma once

#include <span>
#include <string_view>

#include "emulator/conformance/peer.hpp"
#include "emulator/conformance/tester_port.hpp"
#include "emulator/conformance/verdict.hpp"

namespace rocemu::conformance {

class CaseRun;

struct ConformanceCase {
  /// The role or transport, a dot, and the subject. Users choose cases by this name, so it never changes.
  std::string_view name;
  /// Where the rule comes from.
  std::string_view source;
  std::string_view rule;
  void (*script)(CaseRun&);
};

std::vector<ConformanceCase> all_cases();

/// `serial` must differ from that of the recent cases with this peer. Errors of the port and of the peer's
/// agent are thrown on.
CaseResult run_case(const ConformanceCase& chosen, TesterPort& port, TestedPeer& peer, Time patience,
                    std::uint16_t serial);

}  // namespace rocemu::conformance
