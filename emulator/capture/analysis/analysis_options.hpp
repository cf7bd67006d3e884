// Which part of a capture to analyse, and how.
#pragma once

#include <optional>

#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::analysis {

struct AnalysisOptions {
  static constexpr std::uint32_t kDefaultMaxConnections = 65'536;

  /// Each of these keeps only the connections that have it at either end.
  std::optional<wire::Qpn> qp;
  std::optional<wire::IpAddress> address;
  std::uint32_t max_connections = kDefaultMaxConnections;
  /// Packets with a bad ICRC are still reported, but are then analysed like any other.
  bool trusts_bad_icrcs = false;
};

/// Throws the error for a capture that has more than `max_connections`.
[[noreturn]] void refuse_more_connections(const AnalysisOptions& options, std::uint64_t frame);

}  // namespace rocemu::analysis
