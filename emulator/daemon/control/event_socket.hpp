// Carries events to a client: its asynchronous ones, or those of one completion channel.
#pragma once

#include <cstddef>
#include <deque>

#include "emulator/abi/event.hpp"
#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

/// A socket is what a verbs program expects of such a descriptor: it can be polled, obeys O_NONBLOCK and
/// is interrupted by signals. It also gives end of file if the daemon dies. Sending never blocks the daemon.
class EventSocket {
 public:
  /// Up to `most_queued` unread events are kept, beyond those in the socket's buffer.
  EventSocket(Poller& poller, std::size_t most_queued);

  const os::UniqueFd& client_end() const { return ends_.second; }

  /// False if the event is lost. The reader then finds one `kOverflow` in place of all the lost events.
  bool send(abi::Event event);
  /// Takes back the unread events of a destroyed object. They would make the descriptor readable
  /// with nothing to report.
  void withdraw(abi::Handle object);

 private:
  void drain_backlog();

  std::pair<os::UniqueFd, os::UniqueFd> ends_;
  /// The events for which the socket's buffer had no room.
  std::deque<abi::Event> backlog_;
  std::size_t most_queued_;
  Poller::Watch writable_;
};

}  // namespace rocemu::daemon
