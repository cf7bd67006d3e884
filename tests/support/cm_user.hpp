// rdma_cm on a test host, and the steps that librdmacm would take.
#pragma once

#include <random>

#include "emulator/core/rdmacm/event_channel.hpp"
#include "tests/support/host.hpp"

namespace rocemu::test {

struct CmUser {
  explicit CmUser(Host& owner)
      : host{owner},
        service{{&owner.device}, [random = std::mt19937{owner.device.guid()}]() mutable { return random(); }},
        channel{service, [] {}} {}

  /// On every address of both IP versions.
  rdmacm::Id& listen(abi::PortSpace port_space, std::uint16_t port, std::uint32_t backlog = 0) {
    rdmacm::Id& id = channel.create_id(port_space, {});
    id.serve(abi::BindCmId{.address = {.port = port, .is_set = 1}});
    id.serve(abi::Listen{.backlog = backlog});
    return id;
  }

  /// Leaves two events in the channel.
  rdmacm::Id& resolve(abi::PortSpace port_space, const wire::IpAddress& address, std::uint16_t port) {
    rdmacm::Id& id = channel.create_id(port_space, {});
    id.serve(abi::ResolveAddress{.destination = {.address = address.gid, .port = port, .is_set = 1}});
    id.serve(abi::ResolveRoute{});
    return id;
  }

  /// From RESET up to `last`.
  void bring_up(const rdmacm::Id& id, const Qp& qp, abi::QpState last = abi::QpState::kReadyToSend) {
    using enum abi::QpState;
    for (const abi::QpState state : {kInit, kReadyToReceive, kReadyToSend}) {
      if (state > last) return;
      const abi::PlanQpState::Reply plan = id.serve(abi::PlanQpState{.state = state});
      host.context.serve(abi::ModifyQp{.qp = qp.handle, .mask = plan.mask, .attributes = plan.attributes});
    }
  }

  Host& host;
  rdmacm::Manager service;
  rdmacm::EventChannel channel;
};

}  // namespace rocemu::test
