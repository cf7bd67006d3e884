#include "wire/icrc.hpp"

#include <array>
#include <cstring>

#include "wire/crc32.hpp"
#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::wire {
namespace {

constexpr std::size_t kLongestMaskedPart = kLrhSize + kIpv6HeaderSize + kUdpHeaderSize + Bth::kSize;
constexpr unsigned char kOnes = 0xFF;

using Headers = std::span<unsigned char>;

/// TOS, TTL, the two checksums, and the BTH's congestion bits.
constexpr CrcMask kIpv4Mask = [] {
  CrcMask mask{};
  mask[1] = mask[8] = mask[10] = mask[11] = mask[26] = mask[27] = mask[32] = kOnes;
  return mask;
}();

/// An IPv6 header has the same layout.
void mask_grh(Headers grh) {
  grh[0] |= 0x0FU;
  grh[1] = grh[2] = grh[3] = grh[7] = kOnes;  // traffic class, flow label, hop limit
}

/// `prefix_size` bytes of ones stand in for the LRH. `mask` sets the variable fields to ones, in a copy of
/// the `envelope_size` bytes before the BTH.
template <typename Mask>
std::uint32_t masked_crc(Bytes covered, std::size_t prefix_size, std::size_t envelope_size, Mask mask) {
  const std::size_t header_size = envelope_size + Bth::kSize;
  std::array<unsigned char, kLongestMaskedPart> masked{};
  const Headers headers = std::span{masked}.subspan(prefix_size, header_size);
  std::memset(masked.data(), kOnes, prefix_size);
  std::memcpy(headers.data(), covered.data(), header_size);
  mask(headers.first(envelope_size));
  headers[envelope_size + 4] = kOnes;  // the BTH's congestion bits

  return crc32(crc32(0, std::as_bytes(std::span{masked}.first(prefix_size + header_size))),
               covered.subspan(header_size));
}

[[gnu::noinline]] std::uint32_t icrc_over_ipv6(Bytes covered) {
  return masked_crc(covered, kLrhSize, kIpv6HeaderSize + kUdpHeaderSize, [](Headers ip_and_udp) {
    mask_grh(ip_and_udp);
    ip_and_udp[kIpv6HeaderSize + 6] = ip_and_udp[kIpv6HeaderSize + 7] = kOnes;  // the UDP checksum
  });
}

}  // namespace

std::uint32_t compute_icrc(Bytes covered) {
  const bool is_v4 = std::to_integer<unsigned>(covered[0]) >> 4U == 4;
  return is_v4 ? masked_crc32(kIpv4Mask, covered) : icrc_over_ipv6(covered);
}

std::uint32_t compute_icrc_from_grh(Bytes covered) {
  return masked_crc(covered, kLrhSize, kGrhSize, mask_grh);
}

std::uint32_t compute_icrc_from_lrh(Bytes covered) {
  return masked_crc(covered, 0, kLrhSize, [](Headers lrh) { lrh[0] |= 0xF0U; });  // the virtual lane
}

}  // namespace rocemu::wire
