// A file in sysfs has new contents each time that it is read from its start, and programs such as
// perftest keep a counter open for that. A file in the tree is replaced instead, so it is opened again.
#pragma once

namespace rocemu::client::interpose {

/// For a descriptor that has just been opened in the tree.
void watch_for_rereading(int descriptor);

}  // namespace rocemu::client::interpose
