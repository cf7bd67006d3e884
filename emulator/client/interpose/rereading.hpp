// Keeps open counter files fresh. A sysfs file has new contents whenever it is read from its start, and
// programs such as perftest keep counters open for that reason. The tree replaces its files, so such a read
// first reopens the file.
#pragma once

namespace rocemu::client::interpose {

/// Registers a descriptor that has just been opened in the tree.
void watch_for_rereading(int descriptor);

}  // namespace rocemu::client::interpose
