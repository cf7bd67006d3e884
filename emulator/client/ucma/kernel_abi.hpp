// Conversions between the structures of the kernel's rdma_cm file and the daemon's.
#pragma once

// <netinet/in.h> must come before the kernel's header, which would otherwise define the socket addresses
// again.
#include <infiniband/sa.h>
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include "emulator/client/ucma/session.hpp"

namespace rocemu::client::ucma {

/// The answer to a query for paths, with room for the only one.
struct KernelPaths {
  std::uint32_t count = 0;
  std::uint32_t reserved = 0;
  ibv_path_data path{};
};

/// The command behind `rdma_write_cm_event`, which older headers lack, and as much of its structure as is
/// used.
inline constexpr std::uint32_t kWriteCmEventCommand = 24;
struct KernelWrittenEvent {
  std::uint32_t id = 0;
  std::uint32_t reserved = 0;
  std::uint32_t event = 0;
  std::int32_t status = 0;
  std::array<std::uint32_t, 2> argument{};
};

/// Whether this is the AF_IB wildcard with no port, which librdmacm binds only to learn whether AF_IB works.
bool is_probe_for_native_addresses(const __kernel_sockaddr_storage& address);
/// Throws `ErrnoError` unless the address is IPv4 or IPv6.
abi::SocketAddress to_socket_address(const __kernel_sockaddr_storage& address);
/// The interface that an IPv6 address is scoped to. It is empty for an address with no scope.
abi::InterfaceName scope_of(const __kernel_sockaddr_storage& address);
abi::CmParameters to_parameters(const rdma_ucm_conn_param& parameters);

rdma_ucm_query_addr_resp to_kernel_addresses(const abi::QueryCmId::Reply& id);
rdma_ucm_query_addr_resp to_kernel_gids(const abi::QueryCmId::Reply& id);
KernelPaths to_kernel_paths(const abi::QueryCmId::Reply& id);
ib_uverbs_qp_attr to_kernel(const abi::PlanQpState::Reply& plan);
rdma_ucm_event_resp to_kernel(const CmSession::Delivery& delivery);

}  // namespace rocemu::client::ucma
