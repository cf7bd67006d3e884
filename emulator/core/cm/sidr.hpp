// One service ID resolution (SIDR): a question for the UD QP behind a service, and its answer.
#pragma once

#include "emulator/core/cm/ib_cm_id.hpp"

namespace rocemu::cm {

class Sidr final : public Exchange {
 public:
  /// Asks.
  Sidr(const Setup& setup, const Call& call);
  /// Has been asked.
  Sidr(const Setup& setup, const wire::SidrRequest& request);

  void accept(const abi::CmParameters& parameters) override;
  void reject(wire::RejectReason reason, const abi::CmParameters& parameters) override;
  bool awaits_answer() const override { return state_ == State::kAsked; }
  bool receive(const wire::Mad& mad) override;

 private:
  enum class State : std::uint8_t { kAsking, kAsked, kAnswered, kClosed };

  void wind_up() override;
  void on_no_answer() override;
  void answer(wire::SidrStatus status, const abi::CmParameters& parameters);

  State state_;
  std::uint64_t service_id_;
  abi::AddressVector destination_;
};

}  // namespace rocemu::cm
