// Opens an event channel, for the hooks on open() of /dev/infiniband/rdma_cm.
#pragma once

namespace rocemu::client::ucma {

/// Takes the flags of open(), and returns as open() does.
int open_cm_channel(int flags);

}  // namespace rocemu::client::ucma
