// Tracks which of the process's descriptors are rdma_cm event channels.
//
// Each channel is a socket whose other end the daemon holds. The daemon sees it close, so close() needs no
// hook.
#pragma once

#include "emulator/client/ucma/session.hpp"

namespace rocemu::client::ucma {

/// This is safe in a signal handler, and keeps errno. It costs one load in a process that has never had a
/// channel.
bool is_cm_channel(int descriptor);

/// Throws `ErrnoError` for a channel that was inherited across fork(). Linux refuses such a channel too.
CmFile find_cm_file(int descriptor);

/// Keeps a channel open during a wait, as a blocked system call does on Linux. rping relies on that: it
/// closes the channel under its waiting thread, and would exit with an error if that thread noticed.
class ChannelReference {
 public:
  explicit ChannelReference(const CmFile& file);
  ChannelReference(const ChannelReference&) = delete;
  ChannelReference& operator=(const ChannelReference&) = delete;
  ~ChannelReference();

  /// Call this before each use. It returns -1 once the program has closed both its own descriptor and the
  /// copy.
  int descriptor() const;

 private:
  int original_;
  os::FileIdentity identity_;
  os::GuardedFd copy_;
};

}  // namespace rocemu::client::ucma
