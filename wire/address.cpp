#include "wire/address.hpp"

#include <arpa/inet.h>

#include <bit>
#include <charconv>
#include <string_view>
#include <system_error>

namespace rocemu::wire {

std::uint64_t MacAddress::eui64() const {
  Reader in{bytes};
  const std::uint64_t vendor = in.read<std::uint64_t, 3>() ^ 0x02'0000U;
  return vendor << 40U | std::uint64_t{0xFFFE} << 24U | in.read<std::uint64_t, 3>();
}

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  std::array<std::byte, kSize> bytes{};
  if (inet_pton(AF_INET, text.c_str(), bytes.data()) == 1) return from_bytes(Bytes{bytes}.first(kV4Size));
  if (inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1) return from_bytes(bytes);
  return std::nullopt;
}

bool IpAddress::is_multicast() const {
  const auto first = std::to_integer<unsigned>(bytes().front());
  return is_v4() ? (first & 0xF0U) == 0xE0 : first == 0xFF;
}

MacAddress IpAddress::group_mac() const {
  const auto low = Reader{Bytes{gid}.last(kV4Size)}.read<std::uint32_t>();
  return MacAddress::from_number(is_v4() ? 0x0100'5E00'0000U | (low & 0x7F'FFFFU) : 0x3333'0000'0000U | low);
}

bool IpAddress::is_link_local() const { return common_bits(from_halves(0xFE80'0000'0000'0000, 0)) >= 10; }

unsigned IpAddress::common_bits(const IpAddress& other) const {
  const auto [ours, theirs] = std::ranges::mismatch(gid, other.gid);
  const auto whole_bytes = static_cast<unsigned>(ours - gid.begin());
  const int more = ours == gid.end() ? 0 : std::countl_zero(std::to_integer<std::uint8_t>(*ours ^ *theirs));
  return (8 * whole_bytes) + static_cast<unsigned>(more);
}

std::optional<IpPrefix> IpPrefix::parse(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::optional<IpAddress> address = IpAddress::parse(text.substr(0, slash));
  if (slash == std::string::npos || !address) return std::nullopt;
  unsigned length = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, length);
  if (error != std::errc{} || stop != end || length > 8 * address->bytes().size()) return std::nullopt;
  return IpPrefix{*address, length};
}

bool IpPrefix::contains(const IpAddress& other) const {
  const std::size_t mapping_bits = 8 * (IpAddress::kSize - address.bytes().size());
  return address.is_v4() == other.is_v4() && address.common_bits(other) >= mapping_bits + length;
}

std::string describe(const MacAddress& address) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : address.bytes) {
    const auto value = std::to_integer<unsigned>(byte);
    if (!text.empty()) text += ':';
    text += {kDigits[value >> 4U], kDigits[value & 0xFU]};
  }
  return text;
}

std::string describe(const IpAddress& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address.is_v4() ? AF_INET : AF_INET6, address.bytes().data(), text.data(), text.size());
  return text.data();
}

}  // namespace rocemu::wire
