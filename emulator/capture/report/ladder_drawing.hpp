// Draws a ladder diagram as SVG: packets as arrows between two hosts, one row after another.
#pragma once

#include <string>
#include <string_view>

namespace rocemu::report {

/// It escapes all text itself.
class LadderDrawing {
 public:
  struct Arrow {
    bool goes_right = true;
    std::string label;
    /// The two columns to the left of the diagram.
    std::string number;
    std::string time;
    /// The CSS classes of the arrow, and of the row's background if it has one.
    std::string_view colour;
    std::string_view background{};
  };

  void add(const Arrow& arrow);
  void add_remark(std::string_view text);
  std::string svg(std::string_view title, std::string_view left_host, std::string_view right_host) const;

 private:
  static constexpr int kRowHeight = 26;

  std::string body_;
  int y_ = kRowHeight;
};

}  // namespace rocemu::report
