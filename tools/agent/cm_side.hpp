// The rdma_cm ids of one case. Every step is taken only when the tester asks for it.
#pragma once

#include "tools/agent/workspace.hpp"

namespace rocemu::clients::agent {

class CmSide {
 public:
  /// The workspace must outlive this.
  CmSide(const TestedDevice& device, Workspace& workspace, rdma_port_space port_space)
      : device_{device}, workspace_{workspace}, channel_{port_space} {}

  /// Returns the port.
  std::uint16_t listen();
  // These two return the number of the QP.
  std::uint32_t connect(std::uint16_t port, std::span<const std::byte> private_data);
  std::uint32_t accept(std::span<const std::byte> private_data);
  void reject(std::span<const std::byte> private_data);
  void disconnect();
  std::optional<AckedCmEvent> next_event();

 private:
  void await(rdma_cm_event_type type);
  rdma_cm_id* id() const;

  const TestedDevice& device_;
  Workspace& workspace_;
  CmEventChannel channel_;
  OwnedCmId listener_;
  /// The first connect request. Later ones are reported and refused.
  AckedCmEvent request_;
  OwnedCmId active_;
};

}  // namespace rocemu::clients::agent
