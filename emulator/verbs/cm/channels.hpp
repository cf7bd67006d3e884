// Which of the process's descriptors are event channels.
//
// Each is a socket whose other end is the daemon's. The daemon sees it close, so close() needs no hook, and
// a descriptor that has been reused for something else is known by its inode.
#pragma once

#include "emulator/verbs/cm/session.hpp"

namespace rocemu::verbs {

/// Safe in a signal handler, and keeps errno. It costs one load in a process that has never had a channel.
bool is_cm_channel(int descriptor);

/// Throws a refusal, as Linux does, for a channel that was inherited across fork().
CmFile find_cm_file(int descriptor);

}  // namespace rocemu::verbs
