// The one epoll set on which the engine sleeps.
#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <map>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

class Poller {
 public:
  /// Calls a handler whenever a descriptor is ready. A watch must be destroyed before its descriptor is
  /// closed. Any handler but its own may destroy it.
  class Watch {
   public:
    Watch(Poller& poller, const os::UniqueFd& descriptor, std::uint32_t events,
          std::function<void()> handler);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void set_events(std::uint32_t events);
    /// The epoll events for which the handler is being called.
    std::uint32_t ready() const { return ready_; }

   private:
    friend class Poller;

    void control(int operation, std::uint32_t events);

    Poller& poller_;
    int descriptor_;
    std::uint64_t token_;
    std::function<void()> handler_;
    std::uint32_t ready_ = 0;
  };

  Poller();

  /// The epoll descriptor, which is readable while any watched descriptor is ready.
  const os::UniqueFd& descriptor() const { return epoll_; }
  /// Runs the handlers of what is ready now.
  void poll() { dispatch(0); }
  /// Sleeps until a descriptor is ready, and then runs the handlers.
  void wait() { dispatch(-1); }

 private:
  void dispatch(int timeout_ms);

  os::UniqueFd epoll_;
  /// Events carry a token and not a pointer, because a handler may destroy a watch whose event is already
  /// fetched.
  std::map<std::uint64_t, Watch*> watches_;
  std::uint64_t next_token_ = 0;
};

}  // namespace rocemu::daemon
