#include "wire/icrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>

#include <array>
#include <cstring>

#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::wire {
namespace {

/// Stands in for the local route header of native InfiniBand.
constexpr std::size_t kPrefixSize = 8;
constexpr std::size_t kLongestMaskedPart = kPrefixSize + kIpv6HeaderSize + kUdpHeaderSize + Bth::kSize;
constexpr unsigned char kOnes = 0xFF;

/// Sets the variable fields to ones, in a copy of the headers that starts at the IP header.
void mask_variable_fields(std::span<unsigned char> headers, std::size_t ip_size) {
  if (ip_size == kIpv4HeaderSize) {
    headers[1] = headers[8] = headers[10] = headers[11] = kOnes;  // TOS, TTL, checksum
  } else {
    headers[0] |= 0x0FU;
    headers[1] = headers[2] = headers[3] = headers[7] = kOnes;  // traffic class, flow label, hop limit
  }
  const auto udp = headers.subspan(ip_size);
  udp[6] = udp[7] = kOnes;          // checksum
  udp[kUdpHeaderSize + 4] = kOnes;  // the BTH's congestion bits
}

}  // namespace

std::uint32_t compute_icrc(Bytes covered) {
  const bool is_v4 = std::to_integer<unsigned>(covered[0]) >> 4U == 4;
  const std::size_t ip_size = is_v4 ? kIpv4HeaderSize : kIpv6HeaderSize;
  const std::size_t header_size = ip_size + kUdpHeaderSize + Bth::kSize;

  std::array<unsigned char, kLongestMaskedPart> masked{};
  const auto headers = std::span{masked}.subspan(kPrefixSize, header_size);
  std::memset(masked.data(), kOnes, kPrefixSize);
  std::memcpy(headers.data(), covered.data(), header_size);
  mask_variable_fields(headers, ip_size);

  const std::uint32_t crc = crc32_gzip_refl(0, masked.data(), kPrefixSize + header_size);
  const Bytes rest = covered.subspan(header_size);
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(rest.data()), rest.size());
}

std::uint32_t load_icrc(Bytes field) {
  std::uint32_t stored = 0;
  std::memcpy(&stored, field.data(), kIcrcSize);
  return le32toh(stored);
}

void store_icrc(MutableBytes field, std::uint32_t icrc) {
  const std::uint32_t stored = htole32(icrc);
  std::memcpy(field.data(), &stored, kIcrcSize);
}

}  // namespace rocemu::wire
