// Carries messages to one thread, and wakes that thread if it sleeps.
#pragma once

#include <atomic>
#include <cstdint>

#include "emulator/os/unique_fd.hpp"
#include "wire/time.hpp"

namespace rocemu::daemon {

/// Any thread may post, which takes a system call only if the owner sleeps. Only the owner takes and waits.
class Mailbox {
 public:
  /// Messages merge: the mailbox keeps only the one that is latest in this list.
  enum class Message : std::uint8_t {
    kNone,
    /// Something has changed that no descriptor tells of, so the owner must look at its state again.
    kWake,
    kStop,
  };

  Mailbox();

  void post(Message message);
  Message take() { return pending_ != Message::kNone ? pending_.exchange(Message::kNone) : Message::kNone; }
  /// Sleeps until there is a message, `other` is readable, or the time has passed. It may return sooner.
  void wait(const os::UniqueFd& other = {}, Time most = kNever);

 private:
  os::UniqueFd event_;
  std::atomic<Message> pending_ = Message::kNone;
  std::atomic<bool> is_waiting_ = false;
};

}  // namespace rocemu::daemon
