// Which of the process's descriptors are event channels.
//
// Each is a socket whose other end is the daemon's. The daemon sees it close, so close() needs no hook, and
// a descriptor that has been reused for something else is known by its inode.
#pragma once

#include "emulator/client/ucma/session.hpp"

namespace rocemu::client::ucma {

/// Safe in a signal handler, and keeps errno. It costs one load in a process that has never had a channel.
bool is_cm_channel(int descriptor);

/// Throws a refusal, as Linux does, for a channel that was inherited across fork().
CmFile find_cm_file(int descriptor);

/// On Linux a wait holds its file open. rping relies on that: it closes the channel under its waiting
/// thread, and would exit with an error if that thread noticed.
class ChannelReference {
 public:
  explicit ChannelReference(const CmFile& file);
  ChannelReference(const ChannelReference&) = delete;
  ChannelReference& operator=(const ChannelReference&) = delete;
  ~ChannelReference();

  /// Ask before each use. It is -1 once the program has closed both its own descriptor and the copy.
  int descriptor() const;

 private:
  int original_;
  os::FileIdentity identity_;
  os::GuardedFd copy_;
};

}  // namespace rocemu::client::ucma
