#include "emulator/core/transport/dcqcn.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rocemu::transport {

// A QP can get at most one CNP for each packet. Among hundreds it sends less than one in a period, and would
// take each gap between two packets for the end of the congestion. So its periods grow with that gap, but
// only so far, or a QP that had been unlucky would never catch up.
Time Dcqcn::stretched(Time period, const DcqcnParameters& parameters, std::uint32_t mtu) const {
  constexpr double kLeastOfShare = 0.25;
  const std::chrono::duration<double> gap{8 * mtu /
                                          std::max(rate_, kLeastOfShare * share_ * parameters.line_rate)};
  return std::chrono::round<Time>(period * std::max(gap / parameters.gain_period, 1.0));
}

void Dcqcn::on_cnp(const DcqcnParameters& parameters, std::uint32_t mtu, Time now) {
  advance(parameters, mtu, now);
  if (!is_limiting()) {
    // A cut to a rate above the QP's share of its port would change nothing.
    const double share = 1 / static_cast<double>(sharers_);
    *this = {};
    share_ = share;
    rate_ = target_ = share * parameters.line_rate;
    period_start_ = now;
  }
  has_cnp_in_period_ = true;
  if (now < next_cut_) return;

  // Cuts in a row answer one spell of congestion, so the first of them says where to return to.
  if (std::exchange(increases_, 0) > 0) target_ = rate_;
  rate_ = std::max(rate_ * (1 - (alpha_ / 2)), std::min(parameters.min_rate, parameters.line_rate));
  next_cut_ = now + parameters.cut_period;
  next_increase_ = now + stretched(parameters.increase_period, parameters, mtu);
}

void Dcqcn::advance(const DcqcnParameters& parameters, std::uint32_t mtu, Time now) {
  if (!is_limiting()) return;
  const Time gain_period = stretched(parameters.gain_period, parameters, mtu);
  if (const Time::rep periods = (now - period_start_) / gain_period; periods > 0) {
    const double keep = 1 - parameters.gain;
    alpha_ = (keep * alpha_) + (std::exchange(has_cnp_in_period_, false) ? parameters.gain : 0);
    alpha_ *= std::pow(keep, static_cast<double>(periods - 1));
    period_start_ += periods * gain_period;
  }
  // A QP that has been idle for this many is taken to have recovered, which bounds the loop.
  constexpr Time::rep kLongIdle = 4096;
  if ((now - next_increase_) / parameters.increase_period > kLongIdle) rate_ = 0;
  for (; is_limiting() && next_increase_ <= now;
       next_increase_ += stretched(parameters.increase_period, parameters, mtu))
    increase(parameters);
}

void Dcqcn::increase(const DcqcnParameters& parameters) {
  constexpr double kNearlyAll = 0.999;
  if (++increases_ > parameters.recovery_steps) {
    // The QPs of one port together take one step. One that goes on having no CNP works up to a whole one.
    const unsigned late = increases_ - std::min(increases_, 2 * parameters.recovery_steps);
    const double step =
        late > 0 ? parameters.large_step * std::min(late * share_, 1.0) : parameters.small_step * share_;
    target_ = std::min(target_ + step, parameters.line_rate);
  }
  rate_ = (rate_ + target_) / 2;
  if (rate_ >= kNearlyAll * parameters.line_rate) rate_ = 0;
}

}  // namespace rocemu::transport
