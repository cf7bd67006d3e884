#include "emulator/core/steering/rss.hpp"

#include <array>

#include "emulator/abi/errno_error.hpp"
#include "wire/offloads.hpp"

namespace rocemu::steering {

using enum abi::HashField;

Rss::Rss(abi::Flags<abi::HashField> fields, const abi::ToeplitzKey& key,
         std::span<transport::QueuePair* const> table)
    : fields_{fields}, key_{key}, table_{table} {
  const auto has_any = [&](abi::Flags<abi::HashField> some) { return !(fields & some).empty(); };
  if (has_any({kSourceIpv4, kDestinationIpv4}) && has_any({kSourceIpv6, kDestinationIpv6}))
    throw abi::ErrnoError{EINVAL, "rx_hash_fields_mask has both IPv4 and IPv6"};
  if (has_any({kSourceTcpPort, kDestinationTcpPort}) && has_any({kSourceUdpPort, kDestinationUdpPort}))
    throw abi::ErrnoError{EINVAL, "rx_hash_fields_mask has both TCP and UDP"};
}

std::uint32_t Rss::hash(const wire::FrameLayout& layout) const {
  if (!layout.is_ip) return 0;
  std::array<std::byte, (2 * wire::IpAddress::kSize) + 4> input{};
  wire::Writer out{input};
  if (fields_.has(layout.is_ipv4() ? kSourceIpv4 : kSourceIpv6)) out.write(layout.source());
  if (fields_.has(layout.is_ipv4() ? kDestinationIpv4 : kDestinationIpv6)) out.write(layout.destination());
  if (layout.has_ports) {
    if (fields_.has(layout.is_tcp() ? kSourceTcpPort : kSourceUdpPort)) out.write<2>(layout.source_port());
    if (fields_.has(layout.is_tcp() ? kDestinationTcpPort : kDestinationUdpPort))
      out.write<2>(layout.destination_port());
  }
  return wire::toeplitz_hash(key_, Bytes{input}.first(input.size() - out.rest().size()));
}

}  // namespace rocemu::steering
