// /dev/infiniband/rdma_cm, as the hooks on open() see it.
#pragma once

namespace rocemu::client::ucma {

/// Takes the flags of open(), and returns as open() does.
int open_cm_channel(int flags);

}  // namespace rocemu::client::ucma
