// Peers that differ from ours: some wrongly, and some lawfully.
#pragma once

#include "tests/conformance/core_peer.hpp"

namespace rocemu::test {

struct PlantedBug {
  std::string_view name;
  /// The case that must find it.
  std::string_view finder;
  Quirk quirk;
};

struct LawfulVariant {
  std::string_view name;
  Quirk quirk;
};

std::vector<PlantedBug> planted_bugs();
std::vector<LawfulVariant> lawful_variants();

}  // namespace rocemu::test
