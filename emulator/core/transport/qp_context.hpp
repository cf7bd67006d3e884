// The parts of a QP that exist in every state. The requester and the responder come and go with the state,
// and each keeps references to just the parts that it uses.
#pragma once

#include "emulator/abi/limits.hpp"
#include "emulator/core/transport/local_port.hpp"
#include "emulator/core/transport/qp_diagnostics.hpp"
#include "emulator/core/transport/qp_identity.hpp"
#include "emulator/core/transport/qp_path.hpp"
#include "emulator/core/transport/qp_state_machine.hpp"
#include "emulator/core/transport/request_target.hpp"
#include "emulator/core/transport/send_queue.hpp"
#include "wire/address.hpp"

namespace rocemu::transport {

/// The connection manager, as the transports see it.
class FirstRequestSink {
 public:
  virtual ~FirstRequestSink() = default;
  /// A connected QP has had its first request. True if that has completed its connection.
  virtual bool note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) = 0;
};

/// What a QP is given at its creation. Everything that it refers to outlives the QP.
struct QpSetup {
  QpIdentity identity;
  SendQueueSetup sq;
  QpReceiveSide rq;
  LocalPorts ports;
  const abi::Limits& limits;
  FirstRequestSink& first_requests;
  bool strips_vlan = false;
};

/// Each part uses only those that stand before it.
struct QpContext : QpIdentity {
  explicit QpContext(const QpSetup& setup)
      : QpIdentity{setup.identity},
        path{*this, setup.ports},
        diagnostics{qpn, path},
        state{*this, setup.limits, setup.sq.ring.header().qp_state, path, diagnostics},
        sq{*this, setup.sq, state, diagnostics},
        rq{setup.rq},
        strips_vlan{setup.strips_vlan} {}
  QpContext(const QpContext&) = delete;
  QpContext& operator=(const QpContext&) = delete;

  QpPath path;
  QpDiagnostics diagnostics;
  QpStateMachine state;
  /// A read-only view. Only `state` changes the attributes.
  const abi::QpAttributes& attributes = state.attributes();
  SendQueue sq;
  const QpReceiveSide rq;
  /// A raw packet QP or a WQ removes the VLAN tag from the frames that it receives.
  bool strips_vlan;
};

}  // namespace rocemu::transport
