// Assigns a port's addresses to the indices of its GID table.
#pragma once

#include <vector>

#include "wire/address.hpp"

namespace rocemu::device {

/// Most programs take GID 0 by default, and scripts written for soft-RoCE pass 1, so both hold the first
/// IPv4 address, or the first IPv6 address if there is none. The others follow: global IPv6, further IPv4,
/// link-local. An address keeps its index for as long as it lasts, so the table can have zeros in it.
/// Addresses that find no room are left out.
std::vector<wire::IpAddress> arrange_gids(std::vector<wire::IpAddress> table,
                                          const std::vector<wire::IpAddress>& addresses);

/// A table like that of an mlx5 adapter, for scripts that pass its index. The first IPv4 address is at
/// `ipv4_index` alone, slots 0 and 1 otherwise hold the link-local address, and the rest follow.
std::vector<wire::IpAddress> arrange_gids_around(std::size_t ipv4_index,
                                                 const std::vector<wire::IpAddress>& addresses);

}  // namespace rocemu::device
