// How a device behaves where the protocol leaves it a choice.
#pragma once

#include <algorithm>
#include <cstdint>

#include "wire/time.hpp"

namespace rocemu::transport {

/// What becomes of a packet with a wrong ICRC.
enum class IcrcMode : std::uint8_t { kEnforce, kCount, kIgnore };

/// How RC recovers from loss. See `AdaptiveRecovery`.
enum class Recovery : std::uint8_t { kClassic, kAdaptive };

/// Rates are in bit/s.
struct DcqcnParameters {
  double line_rate = 25e9;
  double min_rate = 1e6;
  /// How much one period counts in the estimate of congestion.
  double gain = 1.0 / 256;
  Time gain_period = std::chrono::microseconds{55};
  /// The rate is cut at most this often.
  Time cut_period = std::chrono::microseconds{50};
  Time increase_period = std::chrono::microseconds{300};
  /// Increases that only go back towards the rate before the cut. As many then add the small step.
  unsigned recovery_steps = 5;
  double small_step = 40e6;
  double large_step = 200e6;
};

struct Tuning {
  IcrcMode icrc = IcrcMode::kEnforce;
  /// A QP that asks for a shorter ACK timeout gets this one, as on hardware. A timeout of zero still means no
  /// timer.
  std::uint8_t min_ack_timeout = 0;
  /// The packets that all of a port's QPs together may wait for before none starts a new request. Zero is no
  /// limit.
  std::uint32_t port_window = 0;
  /// Each timeout in a row doubles the next.
  bool backs_off = false;
  Recovery recovery = Recovery::kClassic;
  /// Runs of one-packet messages take a shorter path, with the same outcome. The simulator turns this off to
  /// compare the two.
  bool predicts = true;
  /// Packets are then ECN-capable, and a CNP slows its QP down.
  bool uses_dcqcn = false;
  DcqcnParameters dcqcn{};
  /// A QP answers marked packets with at most one CNP in this time, with DCQCN or without.
  Time cnp_interval = std::chrono::microseconds{50};

  /// The defaults suit 10 Gb/s and more. A slower line behaves alike if its steps are smaller and its periods
  /// longer in proportion.
  void fit_to_line(double rate) {
    const double scale = std::min(rate / 10e9, 1.0);
    dcqcn.line_rate = rate;
    for (double* each : {&dcqcn.min_rate, &dcqcn.small_step, &dcqcn.large_step}) *each *= scale;
    for (Time* each : {&dcqcn.gain_period, &dcqcn.cut_period, &dcqcn.increase_period, &cnp_interval})
      *each = std::chrono::round<Time>(*each / scale);
  }
};

}  // namespace rocemu::transport
