// The requester of UC and UD. A WQE completes as soon as its last packet is built.
#pragma once

#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/request_packets.hpp"
#include "emulator/core/transport/requester.hpp"

namespace rocemu::transport {

class UnreliableRequester final : public Requester {
 public:
  explicit UnreliableRequester(QpContext& qp)
      : state_{qp.state}, path_{qp.path}, sq_{qp.sq}, qpn_{qp.qpn}, next_psn_{qp.attributes.send_psn} {}

  bool transmit(FrameBatch& batch, Time now) override;
  RequesterView view() const override { return {.next_psn = next_psn_}; }
  bool is_drained() const override { return packets_sent_ == 0; }

 private:
  bool is_datagram() const { return path_.service() == wire::Service::kUd; }
  /// Sends messages until there is no room, or a WQE comes that has failed or is local.
  void send_messages(FrameBatch& batch);
  /// Returns how many packets it has drafted.
  std::uint32_t draft_messages(RequestBuilder& builder);
  /// Fails the WQE if it is too long, or has no route.
  void address_datagram(SendWqe& wqe, RequestBuilder& builder);

  const QpStateMachine& state_;
  QpPath& path_;
  SendQueue& sq_;
  wire::Qpn qpn_;
  wire::Psn next_psn_;
  /// How many packets of the message in progress have been sent.
  std::uint32_t packets_sent_ = 0;
};

}  // namespace rocemu::transport
