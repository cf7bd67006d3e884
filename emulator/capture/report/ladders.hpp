// Ladder diagrams: the packets of a connection around each finding, drawn as arrows between its two hosts.
#pragma once

#include <map>

#include "emulator/capture/analysis/connections.hpp"
#include "emulator/capture/report/ladder_drawing.hpp"
#include "emulator/capture/report/trace.hpp"

namespace rocemu::report {

class Ladders {
 public:
  Ladders(std::span<const analysis::Finding* const> findings, const analysis::ConnectionList& connections,
          Time origin);

  /// Must be given every row of the trace, in order.
  void collect(const TraceRow& row);
  /// The diagram for the finding at this index. Empty if that concerns no connection.
  std::string svg(std::size_t index) const;

 private:
  struct Ladder {
    const analysis::Finding* finding = nullptr;
    /// Keyed by their number among the connection's packets, which shows where some are left out.
    std::map<std::uint64_t, TraceRow> rows;
  };

  struct Group {
    /// Each ladder is listed under its finding's frame, and under the related frame.
    std::multimap<std::uint64_t, Ladder*> by_frame;
    /// The ladders that still take rows, each with the number of its last row.
    std::vector<std::pair<Ladder*, std::uint64_t>> growing;
    std::deque<TraceRow> recent;
    std::uint64_t rows_seen = 0;
  };

  const analysis::Flow* first_flow_beside(const analysis::Flow& flow) const;
  LadderDrawing::Arrow arrow_for(const TraceRow& row, const analysis::Finding& finding) const;

  const analysis::ConnectionList& connections_;
  Time origin_;
  std::vector<Ladder> ladders_;
  std::unordered_map<const analysis::Flow*, Group> groups_;
};

}  // namespace rocemu::report
