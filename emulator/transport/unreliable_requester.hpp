// The requester of UC and UD: work is done once its last packet is built.
#pragma once

#include "emulator/transport/requester.hpp"

namespace rocemu::transport {

class UnreliableRequester final : public Requester {
 public:
  explicit UnreliableRequester(QpContext& qp)
      : qp_{qp}, next_psn_{qp.attributes.send_psn}, route_{qp.route} {}

  void transmit(FrameBatch& batch, Time now) override;
  wire::Psn next_psn() const override { return next_psn_; }

 private:
  void address_datagram(SendWork& work);

  QpContext& qp_;
  wire::Psn next_psn_;
  /// Of the message in progress.
  wire::Route route_;
  std::uint32_t packets_sent_ = 0;
};

}  // namespace rocemu::transport
