// Groups the flows of a finished analysis into the connections that a report lists.
#pragma once

#include "emulator/capture/analysis/analyser.hpp"

namespace rocemu::analysis {

struct ConnectionSummary {
  /// Connections are numbered from 1, in the order of their first frames.
  std::uint32_t number = 0;
  /// The flow that began the connection, and its partner or null.
  std::array<const Flow*, 2> flows{};
  /// The number of CNPs that asked each of the two flows to slow down.
  std::array<std::uint64_t, 2> cnps{};
  std::uint64_t first_frame = 0;
  Time first_time{};
  Time last_time{};

  const Flow& first() const { return *flows[0]; }
  std::span<const Flow* const> directions() const {
    return std::span{flows}.first(flows[1] != nullptr ? 2 : 1);
  }
  /// "RC 192.0.2.1 QP 0x000011 <-> 192.0.2.2 QP 0x000012".
  std::string title() const;
  /// The payload that arrived, counted once, over the connection's duration. Nothing if the duration is zero.
  std::optional<double> goodput_bits_per_second(const Flow& flow) const;
};

class ConnectionList {
 public:
  explicit ConnectionList(const Analyser& analyser);

  const std::vector<ConnectionSummary>& all() const { return connections_; }
  /// Null for management traffic, and for no flow.
  const ConnectionSummary* of(const Flow* flow) const;

 private:
  void add(const Flow& flow);
  void add_cnps(const std::deque<Flow>& flows);

  std::vector<ConnectionSummary> connections_;
  /// Each flow's connection number, or zero. Indexed by `Flow::index`.
  std::vector<std::uint32_t> numbers_;
};

std::string_view describe(PairingEvidence evidence);
std::string_view describe(RetryCause cause);

}  // namespace rocemu::analysis
