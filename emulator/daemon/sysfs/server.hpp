// Serves sysfs and RDMA netlink to the programs under one `rocemu run`.
#pragma once

#include <memory>
#include <string>

#include "emulator/abi/sysfs_protocol.hpp"

namespace rocemu::sysfs {

/// A program connects to this server before it reads the directory. The server then brings the directory up
/// to date, and replies with its path. It writes nothing until a program asks, and removes what it has
/// written. Each view that `rocemu on` opens has a socket and a directory of its own.
class SysfsServer {
 public:
  /// A process of another user is served only if it shows `key`.
  SysfsServer(const std::string& daemon_socket, const abi::Selector& view, const abi::AccessKey& key);
  SysfsServer(const SysfsServer&) = delete;
  SysfsServer& operator=(const SysfsServer&) = delete;
  ~SysfsServer();

  /// The name to put in `abi::kTreeSocketVariable`. Programs can connect to it even before `start`.
  const std::string& socket() const;
  /// Answers from a thread that lasts as long as the process, so that a daemon that is stuck does not block
  /// the caller. Call it after the last fork.
  void start();

  /// If no thread could be started, the caller polls this, and calls `answer_waiting`. Otherwise it is -1.
  int unserved_descriptor() const;
  void answer_waiting();

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
  bool has_thread_ = false;
};

}  // namespace rocemu::sysfs
