// The daemon that `rocemu run` starts for its command alone.
#pragma once

#include "emulator/os/unique_fd.hpp"
#include "tools/rocemu/device_options.hpp"

namespace rocemu::command {

/// The daemon is a child process that runs `rocemu daemon`. It has its own session, so no terminal signal
/// reaches it. Its control socket has an abstract name, and it stops when its lifeline, a socket to this
/// process, closes. So nothing of it remains, however this process ends.
class PrivateDaemon {
 public:
  /// A capture can keep the daemon from starting or stopping. A message on `interruptions` cuts the wait for
  /// either short.
  PrivateDaemon(const DeviceOptions& options, const os::UniqueFd& interruptions);
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon() { stop(); }

  /// False if the wait was interrupted, or if the daemon ended instead; it has then said why.
  bool wait_until_ready();
  /// Waits until the daemon has exited, and so until its capture is whole.
  void stop();

  const std::string& socket() const { return socket_; }
  pid_t pid() const { return pid_; }
  /// True once the daemon has exited because its simulator broke the framing. It has then said how.
  bool has_refused_simulator() const { return has_refused_simulator_; }
  /// Call this if the daemon has exited early and the caller has reaped it.
  void report_exit(int wait_status);

 private:
  /// Waits for these poll events on the lifeline. False if the wait was interrupted.
  bool await_lifeline(short events) const;

  const os::UniqueFd& interruptions_;
  bool has_simulator_;
  bool has_refused_simulator_ = false;
  std::string socket_;
  os::UniqueFd lifeline_;
  pid_t pid_ = 0;
};

}  // namespace rocemu::command
