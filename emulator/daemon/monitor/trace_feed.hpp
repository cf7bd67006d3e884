// Carries lines to one reader, and never waits for it.
#pragma once

#include <string>

#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

class TraceFeed {
 public:
  /// `on_hang_up` must not destroy the feed.
  TraceFeed(os::UniqueFd socket, Poller& poller, std::function<void()> on_hang_up);
  TraceFeed(const TraceFeed&) = delete;
  TraceFeed& operator=(const TraceFeed&) = delete;
  ~TraceFeed() { flush(); }

  bool is_open() const { return is_open_; }
  /// False if the line is lost. The reader is then told how many were, in their place.
  bool write(std::string_view line);

 private:
  void flush();

  os::UniqueFd socket_;
  std::string backlog_;
  std::size_t sent_ = 0;
  std::uint64_t lost_ = 0;
  bool is_open_ = true;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
