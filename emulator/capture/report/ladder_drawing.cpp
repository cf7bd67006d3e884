#include "emulator/capture/report/ladder_drawing.hpp"

#include <fmt/format.h>

#include "emulator/capture/report/markup.hpp"

namespace rocemu::report {
namespace {

constexpr int kLeftPole = 250;
constexpr int kRightPole = 830;
constexpr int kMiddle = (kLeftPole + kRightPole) / 2;
constexpr int kLadderWidth = 1040;

}  // namespace

void LadderDrawing::add(const Arrow& arrow) {
  y_ += kRowHeight;
  if (!arrow.background.empty()) {
    body_ += fmt::format(R"(<rect class="{}" x="0" y="{}" width="{}" height="{}"/>)", arrow.background,
                         y_ - kRowHeight + 6, kLadderWidth, kRowHeight);
  }
  body_ +=
      fmt::format(R"(<text class="end" x="100" y="{}">{}</text><text class="end" x="{}" y="{}">{}</text>)"
                  R"(<path class="arrow {}" d="M{} {}H{}m{}"/><text class="middle" x="{}" y="{}">{}</text>)",
                  y_, escaped(arrow.number), kLeftPole - 20, y_, escaped(arrow.time), arrow.colour,
                  arrow.goes_right ? kLeftPole : kRightPole, y_, arrow.goes_right ? kRightPole : kLeftPole,
                  arrow.goes_right ? "-9-4l9 4-9 4" : "9-4l-9 4 9 4", kMiddle, y_ - 6, escaped(arrow.label));
}

void LadderDrawing::add_remark(std::string_view text) {
  y_ += kRowHeight;
  body_ +=
      fmt::format(R"(<text class="middle faint" x="{}" y="{}">{}</text>)", kMiddle, y_ - 4, escaped(text));
}

std::string LadderDrawing::svg(std::string_view title, std::string_view left_host,
                               std::string_view right_host) const {
  return fmt::format(
      R"(<svg role="img" class="ladder" viewBox="0 0 {0} {1}"><title>{2}</title>{3})"
      R"(<path class="pole" d="M{4} 26V{1}M{5} 26V{1}"/><text class="middle heading" x="{4}" y="18">{6}</text>)"
      R"(<text class="middle heading" x="{5}" y="18">{7}</text></svg>)",
      kLadderWidth, y_ + 10, escaped(title), body_, kLeftPole, kRightPole, escaped(left_host),
      escaped(right_host));
}

}  // namespace rocemu::report
