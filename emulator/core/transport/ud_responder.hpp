// The UD responder: one packet, one receive, behind 40 bytes of network header.
#pragma once

#include "emulator/core/transport/rejection.hpp"
#include "emulator/core/transport/responder.hpp"

namespace rocemu::transport {

class UdResponder final : public Responder {
 public:
  explicit UdResponder(QpContext& qp) : qp_{qp} {}

  void receive(const wire::Packet& request) override;
  /// Datagrams are not sequenced.
  ResponderView view() const override { return {}; }

 private:
  std::optional<Rejection> deliver(const wire::Packet& datagram);

  QpContext& qp_;
};

}  // namespace rocemu::transport
