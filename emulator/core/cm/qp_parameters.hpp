// The QP attributes that the REQ and the REP negotiate: how they go into those messages, and from there into
// `ibv_modify_qp`.
#pragma once

#include "emulator/abi/cm.hpp"
#include "emulator/core/cm/cm_port.hpp"
#include "emulator/core/cm/connect_params.hpp"
#include "wire/mad.hpp"

namespace rocemu::cm {

/// A REQ as its receiver sees it. Its path must end at a GID of the port.
ConnectParams params_from(const wire::ConnectRequest& request, const transport::PortSettings& port);

/// The negotiated values, from the point of view of the local side.
struct QpParameters {
  abi::QpType type{};
  PathRecord path{};
  wire::Qpn qpn{};
  wire::Qpn peer_qpn{};
  wire::Psn receive_psn{};
  wire::Psn send_psn{};
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry = 0;

  // The active side. Making a message throws `abi::ErrnoError` for bad parameters, and leaves its
  // communication IDs to the caller.
  wire::ConnectRequest make_request(const ConnectParams& params, const CmPort& cm_port);
  /// Returns the REP's parameters for the event that reports it.
  abi::CmParameters apply_reply(const wire::ConnectReply& reply);

  // The passive side.
  void apply_request(const wire::ConnectRequest& request, const CmPort& cm_port);
  wire::ConnectReply make_reply(const abi::CmParameters& parameters, const CmPort& cm_port);

  /// The attributes that take the QP to INIT, RTR or RTS, as `rdma_init_qp_attr` returns them.
  abi::PlanQpState::Reply plan(abi::QpState state) const;
};

}  // namespace rocemu::cm
