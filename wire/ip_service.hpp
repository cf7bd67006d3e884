// How rdma_cm carries IP addresses and ports in the connection manager's requests.
#pragma once

#include <optional>

#include "wire/address.hpp"

namespace rocemu::wire {

/// The service ID of a REQ or SIDR_REQ: an rdma_cm port space and a port.
struct IpService {
  std::uint16_t port_space = 0;
  std::uint16_t port = 0;

  constexpr std::uint64_t id() const { return std::uint64_t{port_space} << 16U | port; }
  static constexpr std::optional<IpService> from_id(std::uint64_t id) {
    if (id >> 32U != 0) return std::nullopt;
    return IpService{.port_space = static_cast<std::uint16_t>(id >> 16U),
                     .port = static_cast<std::uint16_t>(id)};
  }
  auto operator<=>(const IpService&) const = default;
};

/// The start of a request's private data. Both addresses are of one IP version.
struct IpServiceHeader {
  static constexpr std::size_t kSize = 36;
  std::uint16_t source_port = 0;
  IpAddress source{};
  IpAddress destination{};

  /// For both functions, `private_data` must hold at least `kSize` bytes.
  static std::optional<IpServiceHeader> parse(Bytes private_data);
  void write(MutableBytes private_data) const;
};

}  // namespace rocemu::wire
