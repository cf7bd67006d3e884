// Keeps the directory that stands in for sysfs, for the programs under one `rocemu run`.
#pragma once

#include <array>
#include <memory>
#include <string>

namespace rocemu::sysfs {

/// Touches no disk until a program asks, and removes what it has made.
class SysfsServer {
 public:
  explicit SysfsServer(const std::string& daemon_socket);
  SysfsServer(const SysfsServer&) = delete;
  SysfsServer& operator=(const SysfsServer&) = delete;
  ~SysfsServer();

  /// For `abi::kTreeSocketVariable`. It takes connections from the start.
  const std::string& socket() const;
  /// Answers from a thread that lasts as long as the process, so that nobody has to wait for a daemon
  /// that is stuck. The process should have done its forking.
  void start();

  /// If no thread could be started, the caller polls these, and calls `answer_waiting`. Otherwise they are
  /// -1.
  std::array<int, 2> unserved_sockets() const;
  void answer_waiting();

 private:
  class Service;
  std::shared_ptr<Service> service_;
  bool has_thread_ = false;
};

}  // namespace rocemu::sysfs
