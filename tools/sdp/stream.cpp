#include "tools/sdp/stream.hpp"

#include "tools/sdp/greeting.hpp"
#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {
namespace {

wire::SdpMessage parse_whole_message(Bytes bytes) {
  const std::optional<wire::SdpMessage> message = wire::SdpMessage::parse(bytes);
  if (!message)
    throw StreamError{"the peer sent a bad length: a message of {} bytes ends within its headers",
                      bytes.size()};
  if (message->bsdh.length != bytes.size()) {
    throw StreamError{"the peer sent a bad length: the BSDH says {} bytes, and the message has {}",
                      message->bsdh.length, bytes.size()};
  }
  return *message;
}

void check_message_id(const wire::SdpMessage& message) {
  const wire::SdpMid mid = message.bsdh.mid;
  switch (mid) {
    using enum wire::SdpMid;
    case kData:
    case kSrcAvail: return;
    case kDisConn:
    case kAbortConn:
    case kSendSm:
    case kRdmaRdCompl:
    case kSrcAvailCancel:
    case kChRcvBuf:
    case kChRcvBufAck:
      if (message.payload.empty()) return;
      throw StreamError{"the peer sent a bad length: {} has {} bytes, not {}", describe(mid),
                        message.bsdh.length, wire::SdpMessage::header_size(mid)};
    default:
      throw StreamError{"the peer sent message {:#04x} ({}), which is not supported on an open stream",
                        static_cast<unsigned>(mid), describe(mid)};
  }
}

}  // namespace

SdpStream::SdpStream(const StreamMemory& memory, const StreamSettings& settings)
    : buffers_{memory.receives, settings},
      source_{memory, settings},
      sink_{buffers_, memory.reads, settings.uses_zero_copy},
      keepalive_interval_{settings.keepalive} {}

std::vector<std::byte> SdpStream::greeting(wire::SdpMid mid) {
  greeting_bufs_ = buffers_.bufs();
  is_active_ = mid == wire::SdpMid::kHello;
  return write_greeting(mid, greeting_bufs_, buffers_.size());
}

void SdpStream::start(const wire::SdpHello& peer, Time now) {
  credits_ = SdpCredits{greeting_bufs_, peer.bsdh.bufs};
  source_.set_peer_buffer_size(peer.receive_size);
  keepalive_due_ = now + keepalive_interval_;
}

std::optional<wire::SdpMessage> SdpStream::next_message(Time now) {
  const std::optional<wire::SdpMessage> message = choose_message(now);
  return message ? std::optional{stamp(*message)} : std::nullopt;
}

// Answers go first, since the peer is waiting for them.
std::optional<wire::SdpMessage> SdpStream::choose_message(Time now) {
  const std::uint32_t credits = credits_.available();
  if (credits == 0) return std::nullopt;
  if (credits >= kCreditsForControl) {
    if (auto answer = sink_.next_answer()) return answer;
    if (const auto size = buffers_.take_resize_answer())
      return wire::SdpMessage{.bsdh = {.mid = wire::SdpMid::kChRcvBufAck}, .size = *size};
  }
  if (auto message = source_.next_message(credits, sent_ + 1, now)) return message;
  // The DREQ stops our QP, which then cannot repeat a lost ACK. So the peer learns from a last MSeqAck that
  // its DisConn has arrived.
  if (owes_last_acknowledgement() || credits_.needs_update(buffers_.bufs(), presses_for_answer()))
    return wire::SdpMessage{.bsdh = {.mid = wire::SdpMid::kData}};
  return std::nullopt;
}

// If both sides have cancelled, their updates could keep crossing and use up each credit that they bring. So
// the passive side then leaves the first move to the active one.
bool SdpStream::presses_for_answer() const {
  return source_.is_cancelling() && (is_active_ || !sink_.owes_answer_to_cancel());
}

wire::SdpMessage SdpStream::stamp(wire::SdpMessage message) {
  message.bsdh.length =
      wire::SdpMessage::header_size(message.bsdh.mid) + static_cast<std::uint32_t>(message.payload.size());
  credits_.stamp(message.bsdh, buffers_.bufs());
  sent_ = message.bsdh.mseq;
  has_acknowledged_dis_conn_ = sink_.has_dis_conn();
  return message;
}

std::optional<wire::SdpMessage> SdpStream::abort() {
  if (has_peer_aborted_ || credits_.available() == 0) return std::nullopt;
  return stamp({.bsdh = {.mid = wire::SdpMid::kAbortConn}});
}

void SdpStream::on_received(std::uint32_t size, Time now) {
  const Bytes buffer = buffers_.take_filled();
  const wire::SdpMessage message = parse_whole_message(buffer.first(size));
  check_message_id(message);
  credits_.receive(message.bsdh);
  note_sign_of_life(now);
  dispatch(message, now);
  // A buffer with bytes of the stream belongs to the sink now.
  if (message.payload.empty()) buffers_.release(buffer);
}

void SdpStream::dispatch(const wire::SdpMessage& message, Time now) {
  switch (message.bsdh.mid) {
    using enum wire::SdpMid;
    case kSrcAvail: return sink_.on_src_avail(message);
    case kSrcAvailCancel: return sink_.on_src_avail_cancel();
    case kRdmaRdCompl: return source_.on_rdma_rd_compl(message, now);
    case kSendSm: return source_.on_send_sm(message);
    case kChRcvBuf: return buffers_.request_payload_size(message.size);
    case kChRcvBufAck: return source_.on_ch_rcv_buf_ack(message);
    case kAbortConn: has_peer_aborted_ = true; throw StreamError{"the peer aborted the connection"};
    case kDisConn:
      sink_.on_dis_conn();
      has_closed_first_ = source_.dis_conn().has_value();
      return;
    default:
      // Data with no bytes only updates the credits.
      if (!message.payload.empty()) sink_.on_data(message.payload);
  }
}

void SdpStream::on_read_completed(Time now) {
  sink_.on_read_completed();
  note_sign_of_life(now);
}

bool SdpStream::take_keepalive(Time now) {
  if (now < keepalive_due_) return false;
  keepalive_due_ = kNever;
  ++keepalives_;
  return true;
}

void SdpStream::on_keepalive_completed(Time now) { keepalive_due_ = now + keepalive_interval_; }

void SdpStream::note_sign_of_life(Time now) {
  if (keepalive_due_ != kNever) keepalive_due_ = now + keepalive_interval_;
}

bool SdpStream::is_closed() const {
  const std::optional<wire::Mseq> ours = source_.dis_conn();
  return ours && sink_.has_dis_conn() && (completed_.ahead_of(*ours) >= 0 || credits_.is_acknowledged(*ours));
}

bool SdpStream::should_disconnect() const {
  return has_closed_first_ && has_acknowledged_dis_conn_ && !has_sends_in_flight();
}

}  // namespace rocemu::clients::sdp
