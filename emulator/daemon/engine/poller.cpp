#include "emulator/daemon/engine/poller.hpp"

#include <array>
#include <cstddef>
#include <span>

namespace rocemu::daemon {

Poller::Watch::Watch(Poller& poller, const os::UniqueFd& descriptor, std::uint32_t events,
                     std::function<void()> handler)
    : poller_{poller},
      descriptor_{descriptor.get()},
      token_{poller.next_token_++},
      handler_{std::move(handler)} {
  control(EPOLL_CTL_ADD, events);
  poller_.watches_.emplace(token_, this);
}

Poller::Watch::~Watch() {
  epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, descriptor_, nullptr);
  poller_.watches_.erase(token_);
}

void Poller::Watch::set_events(std::uint32_t events) { control(EPOLL_CTL_MOD, events); }

void Poller::Watch::control(int operation, std::uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = token_}};
  os::checked(epoll_ctl(poller_.epoll_.get(), operation, descriptor_, &event), "cannot watch a descriptor");
}

Poller::Poller() : epoll_{os::checked(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set")} {}

void Poller::dispatch(int timeout_ms) {
  std::array<epoll_event, 32> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  if (count < 0 && errno == EINTR) return;
  for (const epoll_event& event :
       std::span{events}.first(static_cast<std::size_t>(os::checked(count, "epoll_wait")))) {
    const std::uint64_t token = event.data.u64;
    const auto found = watches_.find(token);
    if (found == watches_.end()) continue;
    found->second->ready_ = event.events;
    found->second->handler_();
  }
}

}  // namespace rocemu::daemon
