#include "tools/sdp/relay.hpp"

#include "tools/sdp/handshake.hpp"
#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {
namespace {

/// The peer's answers wait while input is read, so one read must not take long.
constexpr std::size_t kMostInputAtOnce = 256 << 10;

}  // namespace

Relay::Relay(SdpEndpoint& endpoint, CmEventChannel& channel, std::chrono::seconds timeout)
    : endpoint_{endpoint}, stream_{endpoint.stream()}, channel_{channel}, timeout_{timeout} {}

void Relay::run() {
  try {
    carry();
  } catch (const std::exception&) {
    give_up();
    throw;
  }
}

void Relay::carry() {
  const StopSignals signals;
  for (;;) {
    const bool is_busy = drive_qp();
    write_output();
    // Output frees receive buffers, which the peer may be waiting for.
    if (uses_qp()) endpoint_.post(stream_time());
    advance_phase();
    if (phase_ == Phase::kDisconnected && stream_.is_at_end()) return;
    await_and_handle_events(signals, is_busy ? Clock::now() : next_deadline());
  }
}

Clock::time_point Relay::next_deadline() const {
  return std::min(phase_deadline_, Clock::time_point{uses_qp() ? stream_.next_deadline() : kNever});
}

void Relay::await_and_handle_events(const StopSignals& signals, Clock::time_point deadline) {
  std::array watched{pollfd{signals.descriptor(), POLLIN},
                     pollfd{phase_ == Phase::kDisconnected ? -1 : channel_.descriptor(), POLLIN},
                     pollfd{stream_.room().empty() ? -1 : STDIN_FILENO, POLLIN},
                     pollfd{stream_.front().empty() ? -1 : STDOUT_FILENO, POLLOUT},
                     pollfd{uses_qp() ? endpoint_.descriptor() : -1, POLLIN}};
  await_events(watched, deadline);
  // The last two only end the wait, since every turn writes and polls.
  const auto& [signal, cm, input, output, completions] = watched;
  if (signal.revents != 0) throw StreamError{"aborted the connection on {}", signals.take()};
  if (input.revents != 0) read_input();
  if (cm.revents == 0) return;
  if (const std::optional<AckedCmEvent> event = channel_.next_event()) on_cm_event(*event);
}

bool Relay::drive_qp() try {
  if (!uses_qp()) return false;
  const Time now = stream_time();
  const bool is_busy = endpoint_.poll(now);
  // A timer must not fire while the answer that would stop it lies in the CQ.
  if (!is_busy) stream_.expire(now);
  endpoint_.post(now);
  return is_busy;
} catch (const StreamError&) {
  // The peer may stop its QP as soon as it has all it needs, and our last message then fails.
  if (!stream_.is_closed()) throw;
  enter(Phase::kDisconnected);
  return false;
}

void Relay::on_cm_event(const AckedCmEvent& event) {
  // The peer's last messages came before the event, and they decide whether the stream ended in order.
  while (drive_qp()) {
  }
  enter(Phase::kDisconnected);
  if (stream_.is_closed()) return;
  if (event.type != RDMA_CM_EVENT_DISCONNECTED) throw StreamError{"{}", event.failure()};
  throw StreamError{"the peer disconnected {}",
                    stream_.has_peer_dis_conn() ? "before it had the end of our stream" : "without DisConn"};
}

void Relay::advance_phase() {
  if (phase_ == Phase::kOpen && stream_.is_closed()) enter(Phase::kClosed);
  if (phase_ == Phase::kClosed && stream_.should_disconnect()) enter(Phase::kAwaitingDrep);
  if (Clock::now() >= phase_deadline_) enter(Phase::kDisconnected);
}

void Relay::enter(Phase phase) {
  // This sends a DREQ or answers the peer's. If it fails, the connection is gone anyway.
  if (uses_qp() && phase > Phase::kClosed) rdma_disconnect(endpoint_.id());
  phase_ = phase;
  phase_deadline_ = phase == Phase::kDisconnected ? Clock::time_point::max() : Clock::now() + timeout_;
}

void Relay::read_input() {
  const MutableBytes room = stream_.room();
  const auto count = StandardStreams::read(room.first(std::min(room.size(), kMostInputAtOnce)));
  return count ? stream_.push(*count) : stream_.shut_down();
}

void Relay::write_output() {
  while (!stream_.front().empty()) {
    const std::size_t count = StandardStreams::write(stream_.front());
    if (count == 0) return;
    stream_.consume(count);
  }
  if (stream_.is_at_end()) standard_streams_.close_output();
}

// Each step may fail in the way that has ended the stream, and that first cause is the one to report.
void Relay::give_up() noexcept {
  const auto attempt = [](auto step) {
    try {
      step();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above
    }
  };
  // The bytes before the failure are sound, so the output gets as many as it takes without waiting.
  attempt([this] { write_output(); });
  if (uses_qp()) attempt([this] { endpoint_.abort(Clock::now() + timeout_); });
}

}  // namespace rocemu::clients::sdp
