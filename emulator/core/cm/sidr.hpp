// Service ID resolution (SIDR): a SIDR_REQ asks which UD QP offers a service, and a SIDR_REP names it.
#pragma once

#include "emulator/core/cm/ib_cm_id.hpp"

namespace rocemu::cm {

class Sidr final : public IbCmId {
 public:
  /// The active side, which sends the SIDR_REQ.
  Sidr(const Setup& setup, const ConnectParams& params);
  /// The passive side.
  Sidr(const Setup& setup, const wire::SidrRequest& request);

  void accept(const abi::CmParameters& parameters) override;
  void reject(wire::RejectReason reason, const abi::CmParameters& parameters) override;
  bool awaits_accept() const override { return state_ == State::kReqReceived; }
  bool receive(const wire::Mad& mad) override;

 private:
  enum class State : std::uint8_t { kReqSent, kReqReceived, kRepSent, kClosed };

  void on_release() override;
  void on_retries_exhausted() override;
  void answer(wire::SidrStatus status, const abi::CmParameters& parameters);

  State state_;
  std::uint64_t service_id_;
  abi::AddressVector destination_;
};

}  // namespace rocemu::cm
