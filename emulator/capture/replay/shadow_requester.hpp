// Posts one flow's captured messages to the engine's requester, and gives it the captured responses.
#pragma once

#include <deque>

#include "emulator/capture/analysis/observer.hpp"
#include "emulator/capture/replay/bare_qp.hpp"
#include "emulator/capture/replay/work.hpp"

namespace rocemu::replay {

/// The requester has one message outstanding at a time, and starts each only when a response shows that it is
/// due. That way our window and timers need not be like those of the captured requester.
class ShadowRequester {
 public:
  explicit ShadowRequester(BareDevice& device) : qp_{device, abi::QpType::kRc, device.scratch_pd} {}

  /// `wqe` is the one among `wqes` that the response is for. Returns why our requester fails, or an empty
  /// string.
  std::string feed(const std::deque<CapturedWqe>& wqes, const CapturedWqe& wqe,
                   const analysis::ResponseEvent& response);

 private:
  void post(const CapturedWqe& wqe, Time now);
  /// Sends the packets before `end`, and acknowledges as many as it takes to keep the window open.
  void send_until(PsnPosition end, Time now);
  void acknowledge(PsnPosition position, Time now);
  wire::Psn psn_at(PsnPosition position) const {
    return wqe_.first_psn + static_cast<std::uint64_t>(position - wqe_.first);
  }

  BareQp qp_;
  /// The WQE that was posted last.
  CapturedWqe wqe_;
  bool is_outstanding_ = false;
  bool has_started_ = false;
  PsnPosition sent_ = 0;
};

}  // namespace rocemu::replay
