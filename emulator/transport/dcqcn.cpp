#include "emulator/transport/dcqcn.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rocemu::transport {

void Dcqcn::on_notice(const DcqcnParameters& parameters, Time now) {
  advance(parameters, now);
  if (!is_limiting()) {
    *this = {};
    rate_ = target_ = parameters.line_rate;
    period_start_ = now;
  }
  has_notice_in_period_ = true;
  if (now < next_cut_) return;

  // Cuts in a row answer one spell of congestion, so the first of them says where to return to.
  if (std::exchange(increases_, 0) > 0) target_ = rate_;
  rate_ = std::max(rate_ * (1 - (alpha_ / 2)), std::min(parameters.min_rate, parameters.line_rate));
  next_cut_ = now + parameters.cut_period;
  next_increase_ = now + parameters.increase_period;
}

void Dcqcn::advance(const DcqcnParameters& parameters, Time now) {
  if (!is_limiting()) return;
  if (const Time::rep periods = (now - period_start_) / parameters.gain_period; periods > 0) {
    const double keep = 1 - parameters.gain;
    alpha_ = (keep * alpha_) + (std::exchange(has_notice_in_period_, false) ? parameters.gain : 0);
    alpha_ *= std::pow(keep, static_cast<double>(periods - 1));
    period_start_ += periods * parameters.gain_period;
  }
  // A QP that has been idle for this many is taken to have recovered, which bounds the loop.
  constexpr Time::rep kLongIdle = 4096;
  if ((now - next_increase_) / parameters.increase_period > kLongIdle) rate_ = 0;
  for (; is_limiting() && next_increase_ <= now; next_increase_ += parameters.increase_period)
    increase(parameters);
}

void Dcqcn::increase(const DcqcnParameters& parameters) {
  constexpr double kNearlyAll = 0.999;
  if (++increases_ > parameters.recovery_steps) {
    const bool is_late = increases_ > 2 * parameters.recovery_steps;
    target_ =
        std::min(target_ + (is_late ? parameters.large_step : parameters.small_step), parameters.line_rate);
  }
  rate_ = (rate_ + target_) / 2;
  if (rate_ >= kNearlyAll * parameters.line_rate) rate_ = 0;
}

}  // namespace rocemu::transport
