// Keeps the directory that stands in for sysfs, for the programs under one `rocemu run`.
#pragma once

#include <array>
#include <memory>
#include <string>

namespace rocemu::sysfs {

/// A program connects to this server before it reads the directory. The server then brings the directory up
/// to date, and replies with its path. It writes nothing until a program asks, and removes what it has
/// written.
class SysfsServer {
 public:
  explicit SysfsServer(const std::string& daemon_socket);
  SysfsServer(const SysfsServer&) = delete;
  SysfsServer& operator=(const SysfsServer&) = delete;
  ~SysfsServer();

  /// The name to put in `abi::kTreeSocketVariable`. Programs can connect to it even before `start`.
  const std::string& socket() const;
  /// Answers from a thread that lasts as long as the process, so that a daemon that is stuck does not block
  /// the caller. Call it after the last fork.
  void start();

  /// If no thread could be started, the caller polls these, and calls `answer_waiting`. Otherwise they are
  /// -1.
  std::array<int, 2> unserved_sockets() const;
  void answer_waiting();

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
  bool has_thread_ = false;
};

}  // namespace rocemu::sysfs
