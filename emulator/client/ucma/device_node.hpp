// /dev/infiniband/rdma_cm, as the hooks on open() see it.
#pragma once

#include <string_view>

namespace rocemu::verbs {

inline constexpr std::string_view kCmDeviceNode = "/dev/infiniband/rdma_cm";

/// Takes the flags of open(), and returns as open() does.
int open_cm_channel(int flags);

}  // namespace rocemu::verbs
