#include "emulator/conformance/live/live_port.hpp"

#include <poll.h>

#include <atomic>
#include <csignal>
#include <stdexcept>

namespace rocemu::conformance {

using namespace std::chrono_literals;

namespace {

std::atomic<bool> is_interrupted = false;

}  // namespace

void LivePort::catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void LivePort::check_interruption() {
  if (is_interrupted) throw std::runtime_error{"the run has been interrupted"};
}

// A simulator is asked to keep its time where it is, so that a slow agent makes no timer of the peer's run
// out. An agent may need simulated time to answer, though, so that holds only for a second.
bool LivePort::await_readable(int descriptor, std::chrono::seconds limit, Time patience) {
  const auto start = std::chrono::steady_clock::now();
  const Time deadline = now() + patience;
  for (pollfd readable{.fd = descriptor, .events = POLLIN}; poll(&readable, 1, 1) <= 0; collect()) {
    check_interruption();
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > limit && now() >= deadline) return false;
    pass_time(now() + (waited > 1s ? patience / 100 : Time{}));
  }
  return true;
}

std::optional<TimedFrame> LivePort::receive(Time deadline) {
  while (inbox_.empty()) {
    check_interruption();
    const bool is_last_look = now() >= deadline;
    collect();
    if (!inbox_.empty()) break;
    if (is_last_look) return std::nullopt;
    pass_time(deadline);
  }
  TimedFrame frame = std::move(inbox_.front());
  inbox_.pop_front();
  return frame;
}

void LivePort::keep(Bytes frame) {
  constexpr std::size_t kMostKept = 8192;
  if (inbox_.size() < kMostKept) inbox_.push_back({now(), {frame.begin(), frame.end()}});
}

}  // namespace rocemu::conformance
