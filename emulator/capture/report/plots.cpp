#include "emulator/capture/report/plots.hpp"

#include <cmath>

#include "emulator/capture/report/figures.hpp"
#include "emulator/capture/report/markup.hpp"

namespace rocemu::report {
namespace {

constexpr int kPlotLeft = 90;
constexpr int kPlotWidth = 900;
constexpr int kPlotTop = 44;
constexpr int kPsnHeight = 240;
constexpr int kThroughputHeight = 120;
constexpr int kCellSize = 2;
constexpr int kSteps = 4;

/// The strokes of each role's mark, from its centre.
constexpr std::array kMarkStrokes{"h0", "m-3 0h6", "m0-4l4 4-4 4-4-4z", "m-4-4l8 8m0-8l-8 8"};

int scaled(double fraction, int length) {
  return static_cast<int>(std::clamp(fraction, 0.0, 1.0) * length) / kCellSize * kCellSize;
}

}  // namespace

Plots::Plots(const analysis::ConnectionSummary& connection, Time origin)
    : origin_{origin},
      start_{connection.first_time},
      length_{std::max(connection.last_time - connection.first_time, Time{1})} {}

void Plots::measure(const TraceRow& row) {
  if (!row.position) return;
  const bool is_first = highest_ < lowest_;
  if (is_first || *row.position < lowest_) {
    lowest_ = *row.position;
    lowest_psn_ = row.psn;
  }
  highest_ = is_first ? lowest_ : std::max(highest_, *row.position);
}

int Plots::x_of(Time time) const {
  return kPlotLeft +
         scaled(static_cast<double>((time - start_).count()) / static_cast<double>(length_.count()),
                kPlotWidth);
}

int Plots::y_of(analysis::PsnPosition position) const {
  const auto range = static_cast<double>(std::max<analysis::PsnPosition>(highest_ - lowest_, kSteps));
  return kPlotTop + kPsnHeight - scaled(static_cast<double>(position - lowest_) / range, kPsnHeight);
}

void Plots::draw(const TraceRow& row) {
  if (row.role == TraceRow::Role::kDamaged) return;
  const int x = x_of(row.time);
  if (row.position) cells_.at(static_cast<std::size_t>(row.role)).emplace(x, y_of(*row.position));

  bool is_repeated = row.role == TraceRow::Role::kRetransmission;
  if (row.opcode.family() == wire::Family::kReadResponse && row.position) {
    is_repeated = *row.position < next_response_;
    next_response_ = std::max(next_response_, *row.position + 1);
  }
  const std::size_t bin = std::min(static_cast<std::size_t>(x - kPlotLeft) * kBins / kPlotWidth, kBins - 1);
  (is_repeated ? repeated_bytes_ : new_bytes_).at(bin) += row.payload_size;
}

void Plots::flag(const TraceRow& row, const analysis::Finding& finding, std::size_t anchor) {
  flags_ +=
      fmt::format(R"(<a href="#f{}"><path class="flag {}" d="M{} {}l-5-9h10z"><title>{}</title></path></a>)",
                  anchor, finding.severity(), x_of(row.time), kPlotTop - 6, escaped(finding.text()));
}

std::string Plots::frame_svg(std::string_view title, int height, const std::vector<std::string>& labels,
                             const std::string& body) const {
  std::string svg = fmt::format(
      R"(<svg role="img" viewBox="0 0 {0} {1}"><title>{2}</title><text class="heading" x="0" y="16">{2}</text>)",
      kPlotLeft + kPlotWidth + 50, kPlotTop + height + 30, title);
  // Enough digits for the steps to differ.
  const double step = std::chrono::duration<double>{length_}.count() / kSteps;
  const int digits = std::clamp(2 - static_cast<int>(std::floor(std::log10(step))), 0, 9);
  for (int index = 0; index <= kSteps; ++index) {
    const int x = kPlotLeft + (kPlotWidth * index / kSteps);
    const int y = kPlotTop + height - (height * index / kSteps);
    svg += fmt::format(R"(<path class="grid" d="M{} {}v{}M{} {}h{}"/>)", x, kPlotTop, height, kPlotLeft, y,
                       kPlotWidth);
    svg += fmt::format(R"(<text class="middle" x="{}" y="{}">{:.{}f} s</text>)", x, kPlotTop + height + 20,
                       std::chrono::duration<double>{start_ - origin_}.count() + (step * index), digits);
    svg += fmt::format(R"(<text class="end" x="{}" y="{}">{}</text>)", kPlotLeft - 10, y + 4,
                       labels.at(static_cast<std::size_t>(index)));
  }
  return svg + body + "</svg>";
}

std::string Plots::psn_svg() const {
  if (highest_ < lowest_) return {};
  std::string body;
  for (std::size_t role = 0; role < cells_.size(); ++role) {
    constexpr std::array kLegend{"request", "response", "sent again", "NAK"};
    const int legend_x = kPlotLeft + 470 + (static_cast<int>(role) * 115);
    body += fmt::format(R"(<text x="{}" y="16">{}</text><path class="mark {}" d="M{} 12{})", legend_x + 10,
                        kLegend.at(role), class_of(static_cast<TraceRow::Role>(role)), legend_x,
                        kMarkStrokes.at(role));
    for (const auto& [x, y] : cells_.at(role)) body += fmt::format("M{} {}{}", x, y, kMarkStrokes.at(role));
    body += "\"/>";
  }
  std::vector<std::string> labels;
  const auto range = static_cast<std::uint64_t>(std::max<analysis::PsnPosition>(highest_ - lowest_, kSteps));
  for (std::uint64_t index = 0; index <= kSteps; ++index)
    labels.push_back(describe(lowest_psn_ + (((range * index) + (kSteps / 2)) / kSteps)));
  return frame_svg("PSN against time", kPsnHeight, labels, body + flags_);
}

std::string Plots::throughput_svg() const {
  std::uint64_t most = 0;
  for (std::size_t bin = 0; bin < kBins; ++bin)
    most = std::max(most, new_bytes_.at(bin) + repeated_bytes_.at(bin));
  if (most == 0) return {};

  constexpr int kBinWidth = kPlotWidth / kBins;
  const auto height_of = [&](std::uint64_t bytes) {
    return kThroughputHeight * static_cast<double>(bytes) / static_cast<double>(most);
  };
  std::string fresh;
  std::string repeated;
  for (std::size_t bin = 0; bin < kBins; ++bin) {
    const int x = kPlotLeft + (static_cast<int>(bin) * kBinWidth);
    const auto bar = [&](double base, std::uint64_t bytes) {
      return bytes == 0 ? std::string{}
                        : fmt::format("M{} {:.1f}h{}v-{:.1f}h-{}z", x, kPlotTop + kThroughputHeight - base,
                                      kBinWidth - 1, height_of(bytes), kBinWidth - 1);
    };
    fresh += bar(0, new_bytes_.at(bin));
    repeated += bar(height_of(new_bytes_.at(bin)), repeated_bytes_.at(bin));
  }
  std::vector<std::string> labels;
  const double top_rate =
      8.0 * static_cast<double>(most) * kBins / std::chrono::duration<double>{length_}.count();
  for (int index = 0; index <= kSteps; ++index)
    labels.push_back(with_prefix(top_rate * index / kSteps, "b/s"));
  return frame_svg(
      "Throughput, with what was sent again on top", kThroughputHeight, labels,
      fmt::format(R"(<path class="bar request" d="{}"/><path class="bar again" d="{}"/>)", fresh, repeated));
}

}  // namespace rocemu::report
