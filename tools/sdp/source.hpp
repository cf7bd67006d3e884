// The sending half of an SDP stream, which SDP calls the data source. It sends bytes in Data messages, or
// offers them in a SrcAvail for the peer to read. DisConn follows the last byte.
#pragma once

#include <optional>

#include "tools/sdp/byte_ring.hpp"
#include "tools/sdp/settings.hpp"
#include "wire/sdp.hpp"

namespace rocemu::clients::sdp {

struct SourceCounts {
  /// Bytes in Data messages, and those that a SrcAvail carries itself.
  std::uint64_t copied = 0;
  std::uint64_t read_by_peer = 0;
  std::uint64_t adverts = 0;
  std::uint64_t cancels = 0;
  /// Adverts that ended with SendSm.
  std::uint64_t declined = 0;
};

class DataSource {
 public:
  DataSource(const StreamMemory& memory, const StreamSettings& settings);
  void set_peer_buffer_size(std::uint32_t size);

  /// Where the next bytes of the stream go. It is empty while the source is full, and after `shut_down`.
  MutableBytes room() const { return is_shut_down_ ? MutableBytes{} : ring_.room(); }
  void push(std::size_t count) { ring_.push(count); }
  void shut_down() { is_shut_down_ = true; }

  /// The next message, if `credits` are enough for it. It will be sent with `mseq`. Its payload is valid
  /// until the next `room`.
  std::optional<wire::SdpMessage> next_message(std::uint32_t credits, wire::Mseq mseq, Time now);
  // These throw `StreamError` for an answer that fits no question.
  void on_rdma_rd_compl(const wire::SdpMessage& message, Time now);
  void on_send_sm(const wire::SdpMessage& message);
  void on_ch_rcv_buf_ack(const wire::SdpMessage& message);

  Time next_deadline() const { return advert_ ? advert_->deadline : kNever; }
  /// Throws `StreamError` if the peer has not answered a SrcAvailCancel in time.
  void expire(Time now);

  bool is_cancelling() const { return advert_ && advert_->state == Advert::State::kCancelled; }
  /// The MSeq of our DisConn, once that has been sent.
  std::optional<wire::Mseq> dis_conn() const { return dis_conn_; }
  std::uint32_t payload_limit() const { return payload_limit_; }
  const SourceCounts& counts() const { return counts_; }

 private:
  enum class Resize : std::uint8_t { kNotNeeded, kWanted, kAsked, kAnswered };

  /// An open SrcAvail. The bytes that the peer has yet to read are the oldest in the ring.
  struct Advert {
    enum class State : std::uint8_t { kOpen, kOverdue, kCancelled };
    wire::Mseq mseq;
    std::uint32_t unread = 0;
    Time deadline = kNever;
    State state = State::kOpen;
  };

  wire::SdpMessage make_data();
  wire::SdpMessage make_src_avail(wire::Mseq mseq, Time now);
  Bytes take_for_copy(std::size_t most);
  /// An answer that left before our SrcAvail had arrived is about an earlier one.
  bool is_stale(const wire::SdpMessage& answer) const;

  StreamSettings settings_;
  ByteRing ring_;
  std::uint32_t rkey_;
  std::uint32_t payload_limit_ = 0;
  Resize resize_ = Resize::kNotNeeded;
  std::optional<Advert> advert_;
  /// The rest of an advert that the peer has declined, which must go in Data messages.
  std::size_t declined_bytes_ = 0;
  bool is_shut_down_ = false;
  std::optional<wire::Mseq> dis_conn_;
  SourceCounts counts_;
};

}  // namespace rocemu::clients::sdp
