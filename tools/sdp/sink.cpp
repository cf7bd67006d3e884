#include "tools/sdp/sink.hpp"

#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {

DataSink::DataSink(ReceiveBuffers& buffers, MutableBytes read_memory, bool uses_zero_copy)
    : buffers_{buffers}, read_ring_{read_memory}, uses_zero_copy_{uses_zero_copy} {}

// Whatever came during an advert could not be put in order with the bytes that are still to be read.
void DataSink::check_stream_is_open(wire::SdpMid mid) const {
  if (has_dis_conn_) throw StreamError{"the peer sent {} after its DisConn", describe(mid)};
  if (advert_) throw StreamError{"the peer sent {} while its SrcAvail was still open", describe(mid)};
}

void DataSink::on_data(Bytes payload) {
  check_stream_is_open(wire::SdpMid::kData);
  pieces_.push_back({payload});
  counts_.copied += payload.size();
}

void DataSink::on_src_avail(const wire::SdpMessage& message) {
  check_stream_is_open(wire::SdpMid::kSrcAvail);
  const wire::SrcAvailHeader& offered = message.advert;
  const auto carried = static_cast<std::uint32_t>(message.payload.size());
  if (carried == 0 || carried > offered.length) {
    throw StreamError{"the peer's SrcAvail has a bad length: it offers {} bytes, and carries {} of them",
                      offered.length, carried};
  }
  if (offered.address > UINT64_MAX - offered.length)
    throw StreamError{"the peer's SrcAvail runs past the end of the address space"};
  on_data(message.payload);
  advert_ = Advert{.rest = {offered.length - carried, offered.rkey, offered.address + carried}};
}

void DataSink::on_dis_conn() {
  check_stream_is_open(wire::SdpMid::kDisConn);
  has_dis_conn_ = true;
}

void DataSink::on_src_avail_cancel() {
  // With no advert open, the cancel has crossed our last answer.
  if (advert_) advert_->is_cancelled = true;
}

std::optional<RdmaRead> DataSink::next_read() {
  if (!advert_ || declines(*advert_) || reads_in_flight_.size() == kReadDepth) return std::nullopt;
  wire::SrcAvailHeader& rest = advert_->rest;
  // The reads in flight fill at most half of the ring, so that the reader can empty the other half meanwhile.
  const auto size = static_cast<std::uint32_t>(
      std::min({std::size_t{rest.length}, read_ring_.room().size(), read_ring_.capacity() / 2 / kReadDepth}));
  if (size == 0) return std::nullopt;
  const RdmaRead read{.into = read_ring_.room().first(size), .address = rest.address, .rkey = rest.rkey};
  read_ring_.push(size);
  reads_in_flight_.emplace_back(read.into);
  rest.address += size;
  rest.length -= size;
  return read;
}

void DataSink::on_read_completed() {
  const Bytes bytes = reads_in_flight_.front();
  reads_in_flight_.pop_front();
  pieces_.push_back({.bytes = bytes, .was_read = true});
  counts_.read += bytes.size();
  if (advert_) advert_->unreported += static_cast<std::uint32_t>(bytes.size());
}

// The source reuses its buffer after our last answer, so no read may be in flight by then.
std::optional<wire::SdpMessage> DataSink::next_answer() {
  if (!advert_ || !reads_in_flight_.empty()) return std::nullopt;
  if (const bool is_all_read = advert_->rest.length == 0; is_all_read || advert_->unreported > 0) {
    const std::uint32_t size = std::exchange(advert_->unreported, 0);
    if (is_all_read) advert_.reset();
    return wire::SdpMessage{.bsdh = {.mid = wire::SdpMid::kRdmaRdCompl}, .size = size};
  }
  if (!declines(*advert_)) return std::nullopt;
  advert_.reset();
  return wire::SdpMessage{.bsdh = {.mid = wire::SdpMid::kSendSm}};
}

void DataSink::consume(std::size_t count) {
  Piece& piece = pieces_.front();
  if (piece.was_read) {
    read_ring_.pop(count);
  } else if (count == piece.bytes.size()) {
    buffers_.release(piece.bytes);
  }
  piece.bytes = piece.bytes.subspan(count);
  if (piece.bytes.empty()) pieces_.pop_front();
}

}  // namespace rocemu::clients::sdp
