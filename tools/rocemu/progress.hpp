// A line on the terminal that shows how far long work has come.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <optional>
#include <string_view>

namespace rocemu::command {

class Progress {
 public:
  /// The line is not shown if the caller prints to the terminal meanwhile, as it would garble that output.
  explicit Progress(bool prints_meanwhile)
      : is_shown_{isatty(STDERR_FILENO) != 0 && (!prints_meanwhile || isatty(STDOUT_FILENO) == 0)} {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (has_line_) std::cerr << kEraseLine;
  }

  void update(std::uint64_t frames, std::optional<double> fraction) {
    if (!is_shown_ || std::chrono::steady_clock::now() < due_) return;
    show(fmt::format("{} frames read{}", frames, fraction ? fmt::format(", {:.0f}%", 100 * *fraction) : ""));
  }

  /// Without a terminal, as in a CI job, this prints a whole line now and then.
  void show_or_log(const std::string& text) {
    constexpr std::chrono::seconds kLogInterval{10};
    if (is_shown_) return show(text);
    if (std::chrono::steady_clock::now() < due_ + kLogInterval) return;
    std::cerr << "rocemu: " + text + '\n';
    due_ = std::chrono::steady_clock::now();
  }

 private:
  void show(const std::string& text) {
    std::cerr << fmt::format("{}rocemu: {}", kEraseLine, text);
    has_line_ = true;
    due_ = std::chrono::steady_clock::now() + kInterval;
  }

  static constexpr std::string_view kEraseLine = "\r\033[K";
  static constexpr std::chrono::milliseconds kInterval{250};

  bool is_shown_;
  bool has_line_ = false;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now() + kInterval;
};

}  // namespace rocemu::command
