// Which part of a capture to analyse, and how.
#pragma once

#include <optional>

#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::analysis {

struct AnalysisOptions {
  static constexpr std::uint32_t kDefaultMaxConnections = 65'536;

  /// Only connections that have this at either end.
  std::optional<wire::Qpn> qp;
  std::optional<wire::IpAddress> address;
  std::uint32_t max_connections = kDefaultMaxConnections;
  /// Packets with a bad ICRC are still reported, but are taken at their word.
  bool trusts_bad_icrcs = false;
};

/// Throws the refusal of a capture that has more connections than the scope allows.
[[noreturn]] void refuse_more_connections(const AnalysisOptions& scope, std::uint64_t frame);

}  // namespace rocemu::analysis
