// The PSN plot and the throughput plot of one flow. Packets are counted into a grid as fine as the picture,
// so the page's size does not depend on their number.
#pragma once

#include <set>

#include "emulator/capture/analysis/connections.hpp"
#include "emulator/capture/report/trace.hpp"

namespace rocemu::report {

class Plots {
 public:
  /// Times on the axes count from `origin`.
  Plots(const analysis::ConnectionSummary& connection, Time origin);

  /// Every row goes first to `measure`, and in a second pass to `draw`.
  void measure(const TraceRow& row);
  void draw(const TraceRow& row);
  /// Marks the row in the plot, with a link to its finding's anchor.
  void flag(const TraceRow& row, const analysis::Finding& finding, std::size_t anchor);

  /// Empty for datagrams.
  std::string psn_svg() const;
  std::string throughput_svg() const;

 private:
  static constexpr std::size_t kBins = 100;
  using Cell = std::pair<int, int>;

  int x_of(Time time) const;
  int y_of(analysis::PsnPosition position) const;
  std::string frame_svg(std::string_view title, int height, const std::vector<std::string>& labels,
                        const std::string& body) const;

  Time origin_;
  Time start_;
  Time length_;
  analysis::PsnPosition lowest_ = 0;
  analysis::PsnPosition highest_ = -1;
  wire::Psn lowest_psn_;
  /// Indexed by `TraceRow::Role`.
  std::array<std::set<Cell>, 4> cells_;
  std::array<std::uint64_t, kBins> new_bytes_{};
  std::array<std::uint64_t, kBins> repeated_bytes_{};
  analysis::PsnPosition next_response_ = 0;
  std::string flags_;
};

}  // namespace rocemu::report
