// The requester of UC and UD: work is done once its last packet is built.
#pragma once

#include "emulator/core/transport/requester.hpp"

namespace rocemu::transport {

class UnreliableRequester final : public Requester {
 public:
  explicit UnreliableRequester(QpContext& qp) : qp_{qp}, next_psn_{qp.attributes.send_psn} {}

  void transmit(FrameBatch& batch, Time now) override;
  RequesterView view() const override { return {.next_psn = next_psn_}; }
  bool is_drained() const override { return packets_sent_ == 0; }

 private:
  SendWqe* next_work();
  /// False if there was no room for any of it.
  bool emit(SendWqe& wqe, FrameBatch& batch);
  void address_datagram(SendWqe& wqe, const FrameBatch& batch);

  QpContext& qp_;
  wire::Psn next_psn_;
  wire::Route datagram_route_;
  /// Of the message in progress.
  std::uint32_t packets_sent_ = 0;
};

}  // namespace rocemu::transport
