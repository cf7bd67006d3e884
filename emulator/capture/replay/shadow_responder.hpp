// Gives one flow's captured requests to the engine's responder, and keeps its answers.
#pragma once

#include <deque>

#include "emulator/capture/analysis/observer.hpp"
#include "emulator/capture/replay/bare_qp.hpp"
#include "emulator/capture/replay/host_memory.hpp"
#include "emulator/capture/replay/work.hpp"

namespace rocemu::replay {

class ShadowResponder {
 public:
  /// Gets each packet that our responder sends, and the request that it was given last.
  using OnAnswer = std::function<void(const wire::Packet& answer, const analysis::RequestEvent& request)>;

  /// `on_answer` may be empty.
  ShadowResponder(const Flow& flow, BareDevice& device, HostMemory& memory, const OnAnswer& on_answer);

  /// False if our responder is not in step with the capture, and so has not been given the request.
  bool feed(const analysis::RequestEvent& request);
  /// Corrects the last request, a read that our responder has answered by another MTU than the flow turns out
  /// to have.
  void resize(const analysis::LoggedRequest& read);
  /// Stops feeding our responder until the next message starts.
  void lose_step() { is_in_step_ = false; }

  /// Why our responder has refused the last request. Empty if it has not.
  const std::string& refusal() const { return qp_.failure(); }
  /// The flow's messages in order, as far back as the analysis remembers.
  const std::deque<CapturedWqe>& wqes() const { return wqes_; }
  const CapturedWqe* wqe_at(PsnPosition position) const;
  bool expects(PsnPosition position) const { return is_in_step_ && position == next_; }

 private:
  void start_wqe(const analysis::RequestEvent& request);
  void execute(const analysis::RequestEvent& request, CapturedWqe* wqe);
  void ask_only_for_last_response(wire::TransportHeaders headers, Time now);

  const Flow& flow_;
  BareDevice& device_;
  HostMemory& memory_;
  const OnAnswer& on_answer_;
  BareQp qp_;
  std::deque<CapturedWqe> wqes_;
  bool is_in_step_ = false;
  PsnPosition run_start_ = 0;
  PsnPosition next_ = 0;
  std::uint32_t mtu_ = 0;
  std::uint32_t run_ = 0;
  std::uint32_t msn_ = 0;
};

}  // namespace rocemu::replay
