// The UD responder. Each packet fills one receive, behind the 40 bytes that are reserved for the GRH.
#pragma once

#include <optional>

#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/rejection.hpp"
#include "emulator/core/transport/request_target.hpp"
#include "emulator/core/transport/responder.hpp"

namespace rocemu::transport {

class UdResponder final : public Responder {
 public:
  explicit UdResponder(QpContext& qp)
      : state_{qp.state}, path_{qp.path}, diagnostics_{qp.diagnostics}, target_{qp, qp.rq, qp.diagnostics} {}

  ReceiveVerdict receive(const wire::Packet& request, std::optional<RejectionCause> /*forced*/) override;
  std::size_t receive_predicted(std::span<const wire::Packet> requests) override;
  /// Datagrams are not sequenced, and no receive is held between two of them.
  ResponderView view() const override { return {}; }

 private:
  std::optional<Rejection> deliver(const wire::Packet& datagram);

  QpStateMachine& state_;
  const QpPath& path_;
  QpDiagnostics& diagnostics_;
  RequestTarget target_;
};

}  // namespace rocemu::transport
