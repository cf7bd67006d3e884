// Carries the lines of a trace to one reader, and never waits for that reader.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

class TraceFeed {
 public:
  /// `on_hang_up` must not destroy the feed.
  TraceFeed(os::UniqueFd socket, Poller& poller, std::function<void()> on_hang_up);
  TraceFeed(const TraceFeed&) = delete;
  TraceFeed& operator=(const TraceFeed&) = delete;
  ~TraceFeed() { send_backlog(); }

  bool is_open() const { return is_open_; }
  /// Returns false if the line is lost. The reader gets one line that counts the lost ones, in their place.
  /// Threads that write at the same time must share a lock.
  bool write(std::string_view line);

 private:
  void send_backlog();
  void flush();

  os::UniqueFd socket_;
  std::string backlog_;
  std::size_t sent_ = 0;
  std::uint64_t lost_ = 0;
  bool is_open_ = true;
  bool awaits_room_ = false;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
