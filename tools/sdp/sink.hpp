// The receiving half of an SDP stream, which SDP calls the data sink. It keeps the bytes of Data messages and
// of RDMA reads in the order of the stream, until the reader has consumed them.
#pragma once

#include <deque>

#include "tools/sdp/byte_ring.hpp"
#include "tools/sdp/receive_buffers.hpp"
#include "wire/sdp.hpp"

namespace rocemu::clients::sdp {

struct RdmaRead {
  MutableBytes into;
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
};

struct SinkCounts {
  std::uint64_t copied = 0;
  std::uint64_t read = 0;
};

class DataSink {
 public:
  /// It releases each of `buffers` that has brought bytes, once those are consumed.
  DataSink(ReceiveBuffers& buffers, MutableBytes read_memory, bool uses_zero_copy);

  // The first three throw `StreamError` for a message that has no place in the stream.
  void on_data(Bytes payload);
  void on_src_avail(const wire::SdpMessage& message);
  void on_dis_conn();
  void on_src_avail_cancel();

  /// The next read to post. Reads complete in order.
  std::optional<RdmaRead> next_read();
  void on_read_completed();
  /// The RdmaRdCompl or SendSm that is due.
  std::optional<wire::SdpMessage> next_answer();
  bool owes_answer_to_cancel() const { return advert_ && advert_->is_cancelled; }

  /// The next bytes of the stream, or none.
  Bytes front() const { return pieces_.empty() ? Bytes{} : pieces_.front().bytes; }
  void consume(std::size_t count);
  bool has_dis_conn() const { return has_dis_conn_; }
  const SinkCounts& counts() const { return counts_; }

 private:
  struct Piece {
    Bytes bytes;
    /// It lies in `read_ring_`, and not in a receive buffer.
    bool was_read = false;
  };

  /// The peer's SrcAvail. It is open until our last answer to it.
  struct Advert {
    /// The part for which no read has been posted.
    wire::SrcAvailHeader rest;
    std::uint32_t unreported = 0;
    bool is_cancelled = false;
  };

  bool declines(const Advert& advert) const { return advert.is_cancelled || !uses_zero_copy_; }
  void check_stream_is_open(wire::SdpMid mid) const;

  ReceiveBuffers& buffers_;
  ByteRing read_ring_;
  bool uses_zero_copy_;
  std::deque<Piece> pieces_;
  std::optional<Advert> advert_;
  std::deque<Bytes> reads_in_flight_;
  bool has_dis_conn_ = false;
  SinkCounts counts_;
};

}  // namespace rocemu::clients::sdp
