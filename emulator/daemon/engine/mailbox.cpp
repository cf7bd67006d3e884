#include "emulator/daemon/engine/mailbox.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <chrono>

namespace rocemu::daemon {

Mailbox::Mailbox()
    : event_{os::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")} {}

// The poster stores its message and then looks for a sleeper. The owner announces its sleep and then looks
// for a message. So at least one of them sees the other.
void Mailbox::post(Message message) {
  Message pending = pending_;
  while (!pending_.compare_exchange_weak(pending, std::max(pending, message))) {
  }
  if (is_waiting_ && is_waiting_.exchange(false)) eventfd_write(event_.get(), 1);
}

void Mailbox::wait(const os::UniqueFd& other, Time most) {
  std::array<pollfd, 2> watched{
      {{.fd = event_.get(), .events = POLLIN}, {.fd = other.get(), .events = POLLIN}}};
  const auto seconds = std::chrono::floor<std::chrono::seconds>(most);
  const timespec timeout{.tv_sec = seconds.count(), .tv_nsec = (most - seconds).count()};
  is_waiting_ = true;
  if (pending_ == Message::kNone)
    ppoll(watched.data(), watched.size(), most != kNever ? &timeout : nullptr, nullptr);
  is_waiting_ = false;
  eventfd_t posts = 0;
  if (watched.front().revents != 0) eventfd_read(event_.get(), &posts);
}

}  // namespace rocemu::daemon
