// Has the engine's requester do one flow's captured work, and gives it the captured responses.
#pragma once

#include <deque>

#include "emulator/capture/replay/bare_qp.hpp"
#include "emulator/capture/replay/work.hpp"

namespace rocemu::replay {

/// It has one message outstanding at a time, and starts each only when a response shows that it is due. That
/// way no window or timer of ours has to be like the captured requester's.
class ShadowRequester {
 public:
  explicit ShadowRequester(Workbench& bench) : qp_{bench, abi::QpType::kRc, bench.scratch_domain} {}

  /// `work` is among `works`, and is what the response is for. Gives our requester's objection, or nothing.
  std::string feed(const std::deque<Work>& works, const Work& work, const analysis::ResponseEvent& response);

 private:
  void post(const Work& work, Time now);
  /// Acknowledges what it has to, until the packets before `end` have left.
  void send_until(PsnPosition end, Time now);
  void acknowledge(PsnPosition position, Time now);
  wire::Psn psn_at(PsnPosition position) const {
    return work_.first_psn + static_cast<std::uint64_t>(position - work_.first);
  }

  BareQp qp_;
  /// The last that was posted.
  Work work_;
  bool is_outstanding_ = false;
  bool has_started_ = false;
  PsnPosition sent_ = 0;
};

}  // namespace rocemu::replay
