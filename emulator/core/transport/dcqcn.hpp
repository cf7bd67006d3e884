// DCQCN's reaction point: the rate at which a QP may send, from the CNPs that it has had.
#pragma once

#include <cstdint>

#include "emulator/core/transport/tuning.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

/// The state has no timer of its own. Each call first catches up with the periods that have passed.
class Dcqcn {
 public:
  /// False while the QP is at line rate.
  bool is_limiting() const { return rate_ != 0; }
  /// In bit/s, or zero at line rate.
  double rate() const { return rate_; }
  double target_rate() const { return target_; }
  double alpha() const { return alpha_; }

  void on_cnp(const DcqcnParameters& parameters, std::uint32_t mtu, Time now);
  void advance(const DcqcnParameters& parameters, std::uint32_t mtu, Time now);
  /// The QP has had packets to send for this long, while its port gave that many turns to other QPs.
  void note_wait(Time wait, std::uint64_t other_turns) {
    // The QP could get no CNP meanwhile, so that time does not show that the congestion has eased.
    next_increase_ += wait;
    sharers_ = 1 + other_turns;
  }

 private:
  Time stretched(Time period, const DcqcnParameters& parameters, std::uint32_t mtu) const;
  void increase(const DcqcnParameters& parameters);

  double rate_ = 0;
  double target_ = 0;
  /// The estimate of congestion, from 0 to 1. A cut takes half this share of the rate.
  double alpha_ = 1;
  unsigned increases_ = 0;
  /// The QPs that share its port's line rate, this one included.
  std::uint64_t sharers_ = 1;
  /// The QP's share of the line rate at the first cut.
  double share_ = 1;
  bool has_cnp_in_period_ = false;
  Time period_start_{};
  Time next_cut_{};
  Time next_increase_{};
};

}  // namespace rocemu::transport
