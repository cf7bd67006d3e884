#include "emulator/core/cm/ib_cm_id.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::cm {
namespace {

using transport::Counter;

/// A peer's numbers could otherwise keep an abandoned exchange for days. This is 17 seconds.
constexpr std::uint8_t kLongestTimeout = 22;
/// Or have every retry used up before an answer could come. This is 4 ms.
constexpr std::uint8_t kShortestTimeout = 10;
/// What an MRA may ask for: four and a half minutes.
constexpr std::uint8_t kLongestServiceTimeout = 26;

}  // namespace

abi::CmParameters with_private_data(abi::CmParameters parameters, Bytes private_data) {
  parameters.private_data = {};
  copy_bytes(private_data, parameters.private_data);
  parameters.private_size = static_cast<std::uint8_t>(private_data.size());
  return parameters;
}

void check_private_size(const abi::CmParameters& parameters, std::size_t limit) {
  if (parameters.private_size <= limit) return;
  throw abi::ErrnoError{EINVAL, fmt::format("private_data_len is {}, and this message has room for {}",
                                            parameters.private_size, limit)};
}

void pack_private_data(const abi::CmParameters& parameters, MutableBytes area) {
  check_private_size(parameters, area.size());
  copy_bytes(private_data_of(parameters), area);
}

Exchange::Exchange(const Setup& setup)
    : station_{setup.station},
      owner_{&setup.owner},
      id_{setup.id},
      route_{setup.route},
      transaction_{setup.transaction} {}

void Exchange::expire() {
  if (phase_ == Phase::kLingering) {
    phase_ = Phase::kQuiet;
    peer_id_entry_.reset();
    on_linger_over();
  } else if (retries_left_ > 0 && last_sent_) {
    --retries_left_;
    station_.counters.add(Counter::kCmRetries);
    station_.outbox.post(route_, *last_sent_);
    station_.timers.set(id_, interval_);
  } else {
    phase_ = Phase::kQuiet;
    station_.counters.add(Counter::kCmTimeouts);
    on_no_answer();
  }
}

void Exchange::abandon() {
  owner_ = nullptr;
  wind_up();
}

void Exchange::set_peer_id(wire::CommId id) {
  peer_id_ = id;
  peer_id_entry_ = station_.by_peer_id.add(peer(), id, *this);
}

void Exchange::set_patience(std::uint8_t timeout, std::uint8_t retries) {
  timeout_ = std::clamp(timeout, kShortestTimeout, kLongestTimeout);
  max_retries_ = retries;
}

void Exchange::start_transaction(std::optional<std::uint64_t> transaction) {
  transaction_ = transaction.value_or(std::uint64_t{1} << 32U | static_cast<std::uint32_t>(id_));
}

void Exchange::send(const wire::CmMessage& message) {
  last_sent_ = {.transaction = transaction_, .message = message};
  station_.outbox.post(route_, *last_sent_);
}

void Exchange::send_until_answered(const wire::CmMessage& message) {
  send(message);
  phase_ = Phase::kRepeating;
  retries_left_ = max_retries_;
  interval_ = wire::ack_timeout(timeout_);
  station_.timers.set(id_, interval_);
}

void Exchange::wait_longer(std::uint8_t timeout) {
  const Time longer =
      wire::ack_timeout(timeout_) + wire::ack_timeout(std::min(timeout, kLongestServiceTimeout));
  // Repeated MRAs must not put the end off for ever.
  if (longer <= interval_) return;
  interval_ = longer;
  station_.timers.set(id_, interval_);
}

void Exchange::stop_repeating() {
  phase_ = Phase::kQuiet;
  station_.timers.cancel(id_);
}

bool Exchange::repeat_answer() {
  if (!last_sent_) return false;
  station_.outbox.post(route_, *last_sent_);
  return true;
}

void Exchange::linger(std::uint8_t ack_timeout) {
  phase_ = Phase::kLingering;
  station_.timers.set(id_, wire::ack_timeout(std::clamp(ack_timeout, kDefaultAckTimeout, kLongestTimeout)));
}

void Exchange::report(const abi::CmEvent& event) const {
  if (owner_ != nullptr) owner_->report(event);
}

}  // namespace rocemu::cm
