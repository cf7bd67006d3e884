// One device as its user has described it, with `--device`, `--nodes` or `rdma link add`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/abi/link_speed.hpp"
#include "wire/address.hpp"

namespace rocemu::daemon {

/// Two slots of the GID table mirror one address, and one may go to the link-local address.
inline constexpr std::size_t kMostAddresses = abi::kGidTableSize - 3;

struct DeviceSpec {
  /// The name that programs see. If it is empty, the device is called rocemuN, and gives way to one that
  /// `rdma link add` makes with its address.
  std::string name{};
  std::string node{};
  /// The kernel interface that has these addresses too, if any.
  std::string interface{};
  /// A port on a wire has none here.
  std::vector<wire::IpPrefix> addresses{};
  std::optional<std::size_t> gid_index{};
  std::uint16_t gbps = abi::kDefaultGbps;
  std::optional<abi::PciAddress> pci{};
  std::int16_t numa_node = -1;
};

inline std::string name_of(const DeviceSpec& spec, std::size_t device_index) {
  return spec.name.empty() ? "rocemu" + std::to_string(device_index) : spec.name;
}

/// By default a device is in a PCI domain that no real one is likely to have.
inline abi::PciAddress pci_address_of(const DeviceSpec& spec, std::size_t device_index) {
  constexpr std::size_t kFirstDomain = 0x77;
  const std::size_t number = device_index + 1;
  return spec.pci.value_or(
      abi::PciAddress{.domain = static_cast<std::uint16_t>(kFirstDomain + (number >> 8U)),
                      .bus = static_cast<std::uint8_t>(number)});
}

}  // namespace rocemu::daemon
