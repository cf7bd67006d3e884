#include "emulator/core/cm/ib_cm_id.hpp"

#include <algorithm>

namespace rocemu::cm {
namespace {

using transport::Counter;

/// The peer chooses our timeout, and could otherwise keep a released cm_id alive for days. This is 17
/// seconds.
constexpr std::uint8_t kLongestTimeout = 22;
/// A shorter timeout could use up every retry before a response can come. This is 4 ms.
constexpr std::uint8_t kShortestTimeout = 10;
/// The most that an MRA may ask for: four and a half minutes.
constexpr std::uint8_t kLongestServiceTimeout = 26;

}  // namespace

IbCmId::IbCmId(const Setup& setup)
    : cm_port_{setup.cm_port},
      handler_{&setup.handler},
      local_id_{setup.id},
      route_{setup.route},
      transaction_{setup.transaction} {}

void IbCmId::expire() {
  if (phase_ == Phase::kTimewait) {
    phase_ = Phase::kIdle;
    remote_id_entry_.reset();
    on_timewait_exit();
  } else if (retries_left_ > 0 && last_sent_) {
    --retries_left_;
    cm_port_.counters.add(Counter::kCmRetries);
    cm_port_.send_queue.post(route_, *last_sent_);
    cm_port_.timers.set(local_id_, interval_);
  } else {
    phase_ = Phase::kIdle;
    cm_port_.counters.add(Counter::kCmTimeouts);
    on_retries_exhausted();
  }
}

void IbCmId::release() {
  handler_ = nullptr;
  on_release();
}

void IbCmId::set_remote_id(wire::CommId id) {
  remote_id_ = id;
  remote_id_entry_ = cm_port_.by_remote_id.add(peer(), id, *this);
}

void IbCmId::set_retry_limits(std::uint8_t timeout, std::uint8_t retries) {
  timeout_ = std::clamp(timeout, kShortestTimeout, kLongestTimeout);
  max_retries_ = retries;
}

void IbCmId::start_transaction(std::optional<std::uint64_t> transaction) {
  transaction_ = transaction.value_or(std::uint64_t{1} << 32U | static_cast<std::uint32_t>(local_id_));
}

void IbCmId::send(const wire::CmMessage& message) {
  last_sent_ = {.transaction = transaction_, .message = message};
  cm_port_.send_queue.post(route_, *last_sent_);
}

void IbCmId::send_with_retries(const wire::CmMessage& message) {
  send(message);
  phase_ = Phase::kAwaitingResponse;
  retries_left_ = max_retries_;
  interval_ = wire::ack_timeout(timeout_);
  cm_port_.timers.set(local_id_, interval_);
}

void IbCmId::extend_timeout(std::uint8_t timeout) {
  const Time longer =
      wire::ack_timeout(timeout_) + wire::ack_timeout(std::min(timeout, kLongestServiceTimeout));
  // Repeated MRAs must not put the end off for ever.
  if (longer <= interval_) return;
  interval_ = longer;
  cm_port_.timers.set(local_id_, interval_);
}

void IbCmId::cancel_retries() {
  phase_ = Phase::kIdle;
  cm_port_.timers.cancel(local_id_);
}

bool IbCmId::resend_last() {
  if (!last_sent_) return false;
  cm_port_.send_queue.post(route_, *last_sent_);
  return true;
}

void IbCmId::enter_timewait(std::uint8_t ack_timeout) {
  phase_ = Phase::kTimewait;
  cm_port_.timers.set(local_id_,
                      wire::ack_timeout(std::clamp(ack_timeout, kDefaultAckTimeout, kLongestTimeout)));
}

void IbCmId::report(const abi::CmEvent& event) const {
  if (handler_ != nullptr) handler_->report(event);
}

}  // namespace rocemu::cm
