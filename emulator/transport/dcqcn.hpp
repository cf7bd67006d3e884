// The rate at which a QP may send, from the CNPs that it has had.
#pragma once

#include "emulator/transport/tuning.hpp"

namespace rocemu::transport {

/// It has no timer. Each call first catches up with the periods that have passed.
class Dcqcn {
 public:
  /// False while the QP is at line rate.
  bool is_limiting() const { return rate_ != 0; }
  /// In bit/s, or zero at line rate.
  double rate() const { return rate_; }
  double target_rate() const { return target_; }
  double alpha() const { return alpha_; }

  void on_notice(const DcqcnParameters& parameters, Time now);
  void advance(const DcqcnParameters& parameters, Time now);
  /// A QP that could send nothing could get no CNP, so that time does not show that the congestion has eased.
  void postpone_increase(Time by) { next_increase_ += by; }

 private:
  void increase(const DcqcnParameters& parameters);

  double rate_ = 0;
  double target_ = 0;
  /// The estimate of congestion, from 0 to 1. A cut takes half this share of the rate.
  double alpha_ = 1;
  unsigned increases_ = 0;
  bool has_notice_in_period_ = false;
  Time period_start_{};
  Time next_cut_{};
  Time next_increase_{};
};

}  // namespace rocemu::transport
