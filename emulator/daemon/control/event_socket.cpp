#include "emulator/daemon/control/event_socket.hpp"

#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

/// This is far more than a socket's buffer holds. The bound only stops a client from keeping `withdraw`
/// reading for ever.
constexpr std::size_t kMaxUnread = 65536;

/// Edge-triggered, so that a client that shuts its end down does not keep the engine awake.
constexpr std::uint32_t kIdle = EPOLLET;
constexpr std::uint32_t kWhenWritable = EPOLLET | EPOLLOUT;

}  // namespace

EventSocket::EventSocket(Poller& poller, std::size_t most_queued)
    : ends_{os::open_socket_pair()},
      most_queued_{most_queued},
      writable_{poller, ends_.first, kIdle, [this] { drain_backlog(); }} {
  shutdown(ends_.first.get(), SHUT_RD);
}

bool EventSocket::send(abi::Event event) {
  if (backlog_.size() >= most_queued_) {
    if (backlog_.back().type != abi::EventType::kOverflow)
      backlog_.push_back({.type = abi::EventType::kOverflow});
    return false;
  }
  if (backlog_.empty()) {
    if (::send(ends_.first.get(), &event, sizeof event, MSG_DONTWAIT | MSG_NOSIGNAL) > 0) return true;
    writable_.set_events(kWhenWritable);
  }
  backlog_.push_back(event);
  return true;
}

void EventSocket::drain_backlog() {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    if (::send(ends_.first.get(), &backlog_.front(), sizeof(abi::Event), MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
      return;
  }
  writable_.set_events(kIdle);
}

void EventSocket::withdraw(abi::Handle object) {
  std::deque<abi::Event> unread;
  abi::Event event;
  while (unread.size() < kMaxUnread &&
         recv(client_end().get(), &event, sizeof event, MSG_DONTWAIT) == sizeof event) {
    unread.push_back(event);
  }
  if (unread.empty() && backlog_.empty()) return;

  backlog_.insert(backlog_.begin(), unread.begin(), unread.end());
  std::erase_if(backlog_, [&](const abi::Event& queued) { return queued.object == object; });
  writable_.set_events(kWhenWritable);
  drain_backlog();
}

}  // namespace rocemu::daemon
