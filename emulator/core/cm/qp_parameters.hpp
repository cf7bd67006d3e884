// What the two sides of a connection agree on: how it goes into their messages, and into their QPs.
#pragma once

#include "emulator/core/cm/ib_cm_id.hpp"

namespace rocemu::cm {

/// What a request asks of its receiver. Its path must end at a GID of the port.
Call call_from(const wire::ConnectRequest& request, const transport::LocalPort& port);

/// As one side sees them.
struct Terms {
  abi::QpType type{};
  Path path{};
  wire::Qpn qpn{};
  wire::Qpn peer_qpn{};
  wire::Psn receive_psn{};
  wire::Psn send_psn{};
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry = 0;

  // The active side. What returns a message may throw a refusal, and the message has no ids yet.
  wire::ConnectRequest propose(const Call& call, const Station& station);
  /// Returns the reply as the owner is told it.
  abi::CmParameters take(const wire::ConnectReply& reply);

  // The passive side.
  void take(const wire::ConnectRequest& request, const Station& station);
  wire::ConnectReply agree(const abi::CmParameters& parameters, const Station& station);

  /// For INIT, RTR or RTS.
  abi::PlanQpState::Reply plan(abi::QpState state) const;
};

}  // namespace rocemu::cm
