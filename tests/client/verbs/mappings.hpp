// This process's mappings, by the names of their files.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

namespace rocemu::test {

/// Returns the address and size of each mapping whose file name holds the text.
inline std::map<std::byte*, std::size_t> mappings_named(std::string_view name) {
  std::map<std::byte*, std::size_t> found;
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) == std::string::npos) continue;
    const std::uint64_t start = std::stoull(line, nullptr, 16);
    const std::uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    found[std::bit_cast<std::byte*>(start)] = end - start;
  }
  return found;
}

}  // namespace rocemu::test
