// One side of an SDP stream, as a state machine with no I/O and no clock. Completions and the time go in, and
// the caller polls for the receives, reads and messages to post. Within each kind, work completes in order.
//
// After a `StreamError`, only `abort` and the bytes that the sink already has are of use.
#pragma once

#include "tools/sdp/credits.hpp"
#include "tools/sdp/sink.hpp"
#include "tools/sdp/source.hpp"

namespace rocemu::clients::sdp {

class SdpStream {
 public:
  SdpStream(const StreamMemory& memory, const StreamSettings& settings);
  SdpStream(const SdpStream&) = delete;
  SdpStream& operator=(const SdpStream&) = delete;

  /// Our Hello or HelloAck, which offers the receives that have been posted by now.
  std::vector<std::byte> greeting(wire::SdpMid mid);
  /// Call it once the connection is established. Until then there is nothing to send.
  void start(const wire::SdpHello& peer, Time now);

  // The two byte streams.
  MutableBytes room() const { return source_.room(); }
  void push(std::size_t count) { source_.push(count); }
  /// Half-closes: the peer gets DisConn after the last byte, and may go on sending.
  void shut_down() { source_.shut_down(); }
  Bytes front() const { return sink_.front(); }
  void consume(std::size_t count) { sink_.consume(count); }
  bool is_at_end() const { return sink_.has_dis_conn() && front().empty(); }

  // Work for the QP. Post the receives first, so that the messages can offer them.
  std::optional<MutableBytes> next_receive() { return buffers_.next_to_post(); }
  std::optional<RdmaRead> next_read() { return sink_.next_read(); }
  /// Its payload must be copied before the next `room`.
  std::optional<wire::SdpMessage> next_message(Time now);
  /// Whether to post a keepalive, which is an RDMA write of no bytes.
  bool take_keepalive(Time now);
  /// The AbortConn with which to give up, if there is a credit for it and the peer has not sent its own.
  std::optional<wire::SdpMessage> abort();

  /// Throws `StreamError` if the peer aborts, or breaks the protocol.
  void on_received(std::uint32_t size, Time now);
  void on_send_completed() { completed_ = completed_ + 1; }
  void on_read_completed(Time now);
  void on_keepalive_completed(Time now);

  Time next_deadline() const { return std::min(source_.next_deadline(), keepalive_due_); }
  /// Throws `StreamError` if the peer owes an answer for too long.
  void expire(Time now) { source_.expire(now); }

  bool has_peer_dis_conn() const { return sink_.has_dis_conn(); }
  /// Both sides have the other's DisConn, so the loss of the connection is no failure any more.
  bool is_closed() const;
  /// The side that closed first sends the DREQ, once all its messages have arrived.
  bool should_disconnect() const;
  bool has_sends_in_flight() const { return completed_ != sent_; }

  const SourceCounts& sent() const { return source_.counts(); }
  const SinkCounts& received() const { return sink_.counts(); }
  std::uint32_t buffer_size() const { return buffers_.size(); }
  std::uint32_t peer_buffer_size() const { return source_.payload_limit() + wire::Bsdh::kSize; }
  std::uint64_t keepalives() const { return keepalives_; }

 private:
  std::optional<wire::SdpMessage> choose_message(Time now);
  bool presses_for_answer() const;
  wire::SdpMessage stamp(wire::SdpMessage message);
  void dispatch(const wire::SdpMessage& message, Time now);
  void note_sign_of_life(Time now);
  bool owes_last_acknowledgement() const { return has_closed_first_ && !has_acknowledged_dis_conn_; }

  ReceiveBuffers buffers_;
  DataSource source_;
  DataSink sink_;
  /// Until `start`, there are none.
  SdpCredits credits_{0, 0};
  std::uint16_t greeting_bufs_ = 0;
  /// This side has sent the REQ.
  bool is_active_ = false;
  wire::Mseq sent_;
  wire::Mseq completed_;

  /// Our DisConn had left when the peer's came.
  bool has_closed_first_ = false;
  bool has_acknowledged_dis_conn_ = false;
  bool has_peer_aborted_ = false;

  Time keepalive_interval_;
  /// Never, while a keepalive is in flight.
  Time keepalive_due_ = kNever;
  std::uint64_t keepalives_ = 0;
};

}  // namespace rocemu::clients::sdp
