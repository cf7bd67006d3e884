#include "tools/rds/wire_format.hpp"

#include <stdexcept>

namespace rocemu::clients::rds {
namespace {

constexpr std::size_t kChecksumOffset = 30;
// The private data has this much after the addresses: version, minor versions, type of service, ack and
// credits.
constexpr std::size_t kConnectDataTailSize = 20;
// A bit for each of the minor versions 0 and 1.
constexpr std::uint16_t kMinorVersions = 0b11;

/// The Internet checksum, which is 0 over a header that holds its own.
std::uint16_t checksum_of(Bytes header) {
  std::uint32_t sum = 0;
  for (wire::Reader reader{header}; !reader.rest().empty();) sum += reader.read<std::uint16_t>();
  while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16U);
  return static_cast<std::uint16_t>(~sum);
}

}  // namespace

void write_header(const Header& header, MutableBytes to) {
  const MutableBytes bytes = to.first(kHeaderSize);
  std::ranges::fill(bytes, std::byte{});
  wire::Writer writer{bytes};
  writer.write<8>(header.sequence);
  writer.write<8>(header.ack);
  writer.write<4>(header.length);
  writer.write<2>(header.source_port);
  writer.write<2>(header.destination_port);
  writer.write<1>(header.flags);
  wire::Writer{bytes.subspan(kChecksumOffset)}.write<2>(checksum_of(bytes));
}

Header read_header(Bytes fragment) {
  if (fragment.size() < kHeaderSize)
    throw std::runtime_error{"the peer sent a fragment shorter than a header"};
  // As in Linux, a checksum of 0 means that there is none.
  const bool has_checksum = wire::Reader{fragment.subspan(kChecksumOffset)}.read<std::uint16_t>() != 0;
  if (has_checksum && checksum_of(fragment.first(kHeaderSize)) != 0) {
    throw std::runtime_error{"the peer sent a header with a wrong checksum"};
  }
  wire::Reader reader{fragment};
  return {.sequence = reader.read<std::uint64_t>(),
          .ack = reader.read<std::uint64_t>(),
          .length = reader.read<std::uint32_t>(),
          .source_port = reader.read<std::uint16_t>(),
          .destination_port = reader.read<std::uint16_t>(),
          .flags = reader.read<std::uint8_t>()};
}

std::vector<std::byte> write_connect_data(Version version, Bytes source, Bytes destination) {
  std::vector<std::byte> bytes(source.size() + destination.size() + kConnectDataTailSize);
  wire::Writer writer{bytes};
  writer.write(source);
  writer.write(destination);
  writer.write<1>(version.major);
  writer.write<1>(version.minor);
  writer.write<2>(kMinorVersions);
  // The ack stays 0, as Linux's does on every reconnection. The first header brings the real one.
  return bytes;
}

std::optional<ConnectData> read_connect_data(Bytes private_data, Bytes source, Bytes destination) {
  if (private_data.size() < source.size() + destination.size() + kConnectDataTailSize) return std::nullopt;
  wire::Reader reader{private_data};
  if (!std::ranges::equal(reader.take(source.size()), source) ||
      !std::ranges::equal(reader.take(destination.size()), destination)) {
    return std::nullopt;
  }
  Version version{reader.read<std::uint8_t>(), reader.read<std::uint8_t>()};
  const unsigned common_minors = reader.read<std::uint16_t>() & kMinorVersions;
  // Versions 3.1 and 4 differ only in the type of service. 3.0 has its header after the data.
  if (version.major == 4 && common_minors != 0) {
    version.minor = static_cast<std::uint8_t>(common_minors >> 1U);
  } else if (version.major != 3 || version.minor != 1) {
    return std::nullopt;
  }
  reader.take(4);
  return ConnectData{version, reader.read<std::uint64_t>()};
}

}  // namespace rocemu::clients::rds
