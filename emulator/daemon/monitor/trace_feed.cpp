#include "emulator/daemon/monitor/trace_feed.hpp"

#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <utility>

#include "emulator/abi/admin.hpp"

namespace rocemu::daemon {
namespace {

constexpr std::size_t kMostBacklogBytes = std::size_t{4} << 20U;

}  // namespace

TraceFeed::TraceFeed(os::UniqueFd socket, Poller& poller, std::function<void()> on_hang_up)
    : socket_{std::move(socket)}, watch_{poller, socket_, EPOLLET, [this, hang_up = std::move(on_hang_up)] {
                                           if ((watch_.ready() & EPOLLHUP) == 0) return flush();
                                           is_open_ = false;
                                           hang_up();
                                         }} {
  shutdown(socket_.get(), SHUT_RD);
}

bool TraceFeed::write(std::string_view line) {
  if (lost_ > 0 || line.size() >= abi::kMaxTraceMessage ||
      backlog_.size() + line.size() > kMostBacklogBytes) {
    ++lost_;
    return false;
  }
  const bool was_empty = backlog_.empty();
  backlog_.append(line).push_back('\n');
  if (was_empty) flush();
  return true;
}

void TraceFeed::send_backlog() {
  while (!backlog_.empty() || lost_ > 0) {
    if (backlog_.empty())
      backlog_ = fmt::format(R"({{"kind":"gap","lost":{}}})"
                             "\n",
                             std::exchange(lost_, 0));
    std::string_view lines = std::string_view{backlog_}.substr(sent_, abi::kMaxTraceMessage);
    lines = lines.substr(0, lines.rfind('\n') + 1);
    if (send(socket_.get(), lines.data(), lines.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0) break;
    sent_ += lines.size();
    if (sent_ == backlog_.size() || sent_ >= kMostBacklogBytes / 2)
      backlog_.erase(0, std::exchange(sent_, 0));
  }
}

void TraceFeed::flush() {
  send_backlog();
  // Each event pauses the workers, so the socket is watched only while it is full.
  const bool is_full = !backlog_.empty();
  if (std::exchange(awaits_room_, is_full) != is_full)
    watch_.set_events(is_full ? EPOLLOUT | EPOLLET : EPOLLET);
}

}  // namespace rocemu::daemon
