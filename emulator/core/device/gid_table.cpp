#include "emulator/core/device/gid_table.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "emulator/abi/limits.hpp"

namespace rocemu::device {
namespace {

using wire::IpAddress;

constexpr std::ptrdiff_t kDefaultSlots = 2;

int rank_as_default(const IpAddress& address) {
  return address.is_v4() ? 0 : 1 + (address.is_link_local() ? 1 : 0);
}
int rank_as_other(const IpAddress& address) {
  return address.is_v4() ? 1 : 2 * (address.is_link_local() ? 1 : 0);
}

}  // namespace

std::vector<IpAddress> arrange_gids(std::vector<IpAddress> table, const std::vector<IpAddress>& addresses) {
  table.resize(abi::kGidTableSize);
  for (IpAddress& gid : table) {
    if (std::ranges::find(addresses, gid) == addresses.end()) gid = {};
  }

  const auto best = std::ranges::min_element(addresses, {}, rank_as_default);
  if (best != addresses.end() &&
      (table[0] == IpAddress{} || rank_as_default(*best) < rank_as_default(table[0])))
    std::fill_n(table.begin(), kDefaultSlots, *best);

  std::multimap<int, IpAddress> ranked;
  for (const IpAddress& address : addresses) ranked.emplace(rank_as_other(address), address);
  for (const auto& [rank, address] : ranked) {
    // An IPv6 default also gets a slot of its own, since an IPv4 address may later take the first two slots.
    const auto others = std::span{table}.subspan(kDefaultSlots);
    if ((address.is_v4() && address == table[0]) || std::ranges::find(others, address) != others.end())
      continue;
    const auto free = std::ranges::find(others, IpAddress{});
    if (free != others.end()) *free = address;
  }
  while (!table.empty() && table.back() == IpAddress{}) table.pop_back();
  return table;
}

std::vector<IpAddress> arrange_gids_around(std::size_t ipv4_index, const std::vector<IpAddress>& addresses) {
  std::vector<IpAddress> table(abi::kGidTableSize);
  if (const auto local = std::ranges::find_if(addresses, &IpAddress::is_link_local); local != addresses.end())
    std::fill_n(table.begin(), kDefaultSlots, *local);
  if (const auto ipv4 = std::ranges::find_if(addresses, &IpAddress::is_v4); ipv4 != addresses.end())
    table.at(ipv4_index) = *ipv4;
  for (const IpAddress& address : addresses) {
    const auto free = std::ranges::find(table, IpAddress{});
    if (free != table.end() && std::ranges::find(table, address) == table.end()) *free = address;
  }
  while (!table.empty() && table.back() == IpAddress{}) table.pop_back();
  return table;
}

}  // namespace rocemu::device
