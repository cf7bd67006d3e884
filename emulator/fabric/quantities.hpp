// Parses numbers with units, as options and fault rules write them. Each function returns nothing for text of
// any other form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "wire/time.hpp"

namespace rocemu::fabric {

/// In decimal, or in hexadecimal after "0x".
std::optional<std::uint64_t> parse_count(std::string_view text);
/// Such as "2ms" or "1.5us", up to an hour.
std::optional<Time> parse_duration(std::string_view text);
/// Such as "100Mb/s", "1Gbit" or "1Gbps", in bit/s. It is from 1 kb/s to 10 Tb/s.
std::optional<double> parse_rate(std::string_view text);
/// Such as "1500", "64KB" or "1MiB", in bytes.
std::optional<std::size_t> parse_size(std::string_view text);
/// Such as "0.1%" or "0.001", from 0 to 1. "1" is refused, since it could mean either.
std::optional<double> parse_share(std::string_view text);

}  // namespace rocemu::fabric
