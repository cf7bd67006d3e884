// Runs the commands that librdmacm writes to the kernel's rdma_cm file, as <rdma/rdma_user_cm.h> lays them
// out.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>

namespace rocemu::client::ucma {

/// Returns as write() does. While it waits for an event it holds no lock, so it obeys O_NONBLOCK, signals
/// and thread cancellation.
ssize_t run_cm_command(int descriptor, std::span<const std::byte> written);

}  // namespace rocemu::client::ucma
