#include "wire/ip_service.hpp"

namespace rocemu::wire {

std::optional<IpServiceHeader> IpServiceHeader::parse(Bytes private_data) {
  Reader in{private_data};
  const auto format_version = in.read<std::uint8_t>();
  const unsigned ip_version = in.read<std::uint8_t>() >> 4U;
  if (format_version != 0 || (ip_version != 4 && ip_version != 6)) return std::nullopt;

  const auto read_address = [&] {
    const Bytes field = in.take(IpAddress::kSize);
    return IpAddress::from_bytes(ip_version == 4 ? field.last(IpAddress::kV4Size) : field);
  };
  return IpServiceHeader{
      .source_port = in.read<std::uint16_t>(), .source = read_address(), .destination = read_address()};
}

void IpServiceHeader::write(MutableBytes private_data) const {
  Writer out{private_data};
  out.write<1>(0);
  out.write<1>(source.is_v4() ? 0x40 : 0x60);
  out.write<2>(source_port);
  for (const IpAddress& address : {source, destination}) {
    // Unlike in a GID, only zeros stand before an IPv4 address.
    std::array<std::byte, IpAddress::kSize> field{};
    copy_bytes(address.bytes(), MutableBytes{field}.last(address.bytes().size()));
    out.write(field);
  }
}

}  // namespace rocemu::wire
