#include "tools/rds/node.hpp"

#include <fmt/core.h>

#include <utility>

namespace rocemu::clients::rds {
namespace {

constexpr std::chrono::microseconds kLeastBackoff{1'000};
constexpr std::chrono::microseconds kMostBackoff{1'000'000};

}  // namespace

RdsNode::RdsNode(NodeSettings settings, DatagramStream stream)
    : settings_{std::move(settings)},
      stream_{std::move(stream)},
      sequencer_{settings_.ports},
      listener_{channel_.listen(settings_.local)} {}

void RdsNode::run() {
  auto deadline = Clock::now() + settings_.timeout;
  for (std::uint64_t progress = 0;;) {
    connect_if_due();
    while (auto event = channel_.next_event()) handle(std::move(*event));
    const bool is_busy = receive_batch();
    transmit();
    // An event gives the cause of a flush, so it goes first.
    handle_async_events();
    if (connection_ && connection_->failure()) drop("the QP failed: " + connection_->failure().value_or(""));
    if (may_leave()) return;

    const auto now = Clock::now();
    if (const std::uint64_t total = sequencer_.acknowledged() + stream_.received(); total != progress) {
      progress = total;
      deadline = now + settings_.timeout;
    }
    if (now >= deadline) {
      if (is_complete()) return;
      throw std::runtime_error{describe_stall()};
    }
    if (!is_busy) sleep(deadline);
  }
}

void RdsNode::connect_if_due() {
  if (state_ != State::kDown || Clock::now() < next_attempt_) return;
  resolving_ = channel_.resolve(settings_.local.with_port(0), settings_.remote);
  state_ = State::kConnecting;
  is_initiator_ = true;
}

void RdsNode::handle(AckedCmEvent event) try {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return resolve_route(event.id);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return request_connection(connection_.emplace(std::move(resolving_)).id(),
                                write_connect_data({}, settings_.local.ip(), settings_.remote.ip()));
    case RDMA_CM_EVENT_CONNECT_REQUEST: return handle_request(std::move(event));
    case RDMA_CM_EVENT_ESTABLISHED: return handle_established(event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL: throw std::runtime_error{event.failure()};
    default:
      is_peer_gone_ = event.found_no_listener();
      if (event.id != listener_.get()) drop(event.failure());
  }
} catch (const std::system_error& error) {
  // A QP can fail while it is being connected, too.
  drop(error.what());
}

// As in Linux, a request is accepted only while there is no connection and no attempt. When two requests
// cross, both are refused, and random delays decide who is first next time.
void RdsNode::handle_request(AckedCmEvent request) {
  const auto connect_data =
      read_connect_data(request.private_data, settings_.remote.ip(), settings_.local.ip());
  if (!connect_data || state_ != State::kDown) {
    rdma_reject(request.id, nullptr, 0);
    if (!connect_data) {
      say("refused a connection that is not RDS 3.1 or 4 from " + settings_.remote.with_port(0).name());
    } else if (state_ == State::kUp) {
      drop("the peer asked for a new connection");
    } else {
      ++races_;
    }
    return;
  }
  sequencer_.take_ack(connect_data->ack);
  state_ = State::kConnecting;
  is_initiator_ = false;
  connection_.emplace(std::move(request.request));
  accept_connection(request,
                    write_connect_data(connect_data->version, settings_.local.ip(), settings_.remote.ip()));
}

void RdsNode::handle_established(const AckedCmEvent& event) {
  if (is_initiator_) {
    const auto connect_data =
        read_connect_data(event.private_data, settings_.remote.ip(), settings_.local.ip());
    if (!connect_data)
      throw std::runtime_error{"what listens on " + settings_.remote.name() + " is not RDS 3.1 or 4"};
    sequencer_.take_ack(connect_data->ack);
  }
  if (connection_) connection_->shorten_rnr_delay();
  state_ = State::kUp;
  backoff_ = {};
  is_peer_gone_ = false;
  if (connections_++ == 0) stream_.start();
}

void RdsNode::handle_async_events() {
  while (connection_) {
    const auto event = next_async_event(connection_->id()->verbs);
    if (!event) return;
    if (event->event_type == IBV_EVENT_DEVICE_FATAL) throw std::runtime_error{"the device failed"};
    // Data has overtaken the last message of the handshake, which may be lost.
    if (event->event_type == IBV_EVENT_COMM_EST) rdma_notify(connection_->id(), IBV_EVENT_COMM_EST);
    if (is_fatal(event->event_type))
      drop(std::string{"a fatal event: "} + ibv_event_type_str(event->event_type));
  }
}

void RdsNode::drop(const std::string& cause) {
  if (connection_) {
    // The peer may leave once its last acknowledgement has reached this QP, so nothing here may go unread.
    rdma_disconnect(connection_->id());
    while (receive_batch()) {
    }
  }
  if (state_ == State::kUp && !is_complete()) say("reconnecting: " + cause);
  last_failure_ = cause;
  connection_.reset();
  resolving_.reset();
  sequencer_.restart();
  if (stream_.has_received_all()) sequencer_.acknowledge_all();
  state_ = State::kDown;
  // The first attempt is at once. Later ones wait for a random part of a time that doubles.
  next_attempt_ = Clock::now() + std::chrono::microseconds{std::uniform_int_distribution<std::int64_t>{
                                     0, backoff_.count()}(random_)};
  backoff_ = std::clamp(2 * backoff_, kLeastBackoff, kMostBackoff);
}

bool RdsNode::receive_batch() {
  if (!connection_) return false;
  const bool is_busy = connection_->poll([this](Bytes fragment) {
    const auto datagram = sequencer_.receive(fragment);
    if (!datagram) return;
    stream_.take(*datagram);
    // Linux does not ask for an acknowledgement of its last datagram, and would keep it for ever.
    if (stream_.has_received_all()) sequencer_.acknowledge_all();
  });
  delivered_ack_ = std::max(delivered_ack_, connection_->delivered_ack());
  return is_busy;
}

void RdsNode::transmit() {
  if (state_ != State::kUp || !connection_) return;
  while (sequencer_.has_room() && !stream_.has_sent_all()) {
    std::vector<std::byte> datagram = stream_.next_datagram();
    sequencer_.queue(std::move(datagram), stream_.has_sent_all());
  }
  while (connection_->has_room()) {
    const auto fragment = sequencer_.next_fragment();
    if (!fragment) return;
    connection_->send(*fragment);
  }
}

bool RdsNode::is_complete() const {
  return stream_.has_received_all() && stream_.has_sent_all() && sequencer_.is_all_acknowledged();
}

// The peer still waits for our last acknowledgement, unless that has reached it or it no longer listens.
bool RdsNode::may_leave() const {
  return is_complete() && (delivered_ack_ >= sequencer_.last_received() || is_peer_gone_);
}

std::string RdsNode::describe_stall() const {
  const std::string waited = fmt::format("{} for {} s", settings_.remote.name(), settings_.timeout.count());
  if (connections_ == 0) return fmt::format("no connection to {}: {}", waited, last_failure_);
  std::string cause = state_ == State::kUp ? "the peer is connected but silent" : last_failure_;
  if (sequencer_.counts().for_other_ports > 0) cause += ", and its datagrams were for another --port";
  return fmt::format("no progress with {}, after {} datagrams received and {} acknowledged: {}", waited,
                     stream_.received(), sequencer_.acknowledged(), cause);
}

void RdsNode::sleep(Clock::time_point deadline) const {
  await_readable({channel_.descriptor(), connection_ ? connection_->descriptor() : -1,
                  connection_ ? connection_->id()->verbs->async_fd : -1},
                 state_ == State::kDown ? std::min(deadline, next_attempt_) : deadline);
}

Statistics RdsNode::report() const {
  const SequencerCounts& counts = sequencer_.counts();
  return {{"sent", stream_.sent()},
          {"received", stream_.received()},
          {"retransmitted", counts.retransmitted},
          {"duplicates_dropped", counts.duplicates_dropped},
          {"connections", connections_},
          {"connection_races", races_},
          {"congestion_maps", counts.congestion_maps},
          {"for_other_ports", counts.for_other_ports}};
}

}  // namespace rocemu::clients::rds
