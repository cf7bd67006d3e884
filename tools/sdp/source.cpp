#include "tools/sdp/source.hpp"

#include "tools/sdp/credits.hpp"
#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {
namespace {

constexpr std::uint32_t kLargestPayload = kLargestBuffer - wire::Bsdh::kSize;
/// A SrcAvail must carry some bytes itself. They are copied, so there are few.
constexpr std::uint32_t kMostInlineBytes = 64;

}  // namespace

DataSource::DataSource(const StreamMemory& memory, const StreamSettings& settings)
    : settings_{settings}, ring_{memory.outgoing}, rkey_{memory.outgoing_rkey} {}

void DataSource::set_peer_buffer_size(std::uint32_t size) {
  payload_limit_ = std::min(size - wire::Bsdh::kSize, kLargestPayload);
}

std::optional<wire::SdpMessage> DataSource::next_message(std::uint32_t credits, wire::Mseq mseq, Time now) {
  using enum wire::SdpMid;
  if (credits < kCreditsForControl || dis_conn_) return std::nullopt;
  if (advert_) {
    if (advert_->state != Advert::State::kOverdue) return std::nullopt;
    advert_->state = Advert::State::kCancelled;
    advert_->deadline = now + settings_.answer_timeout;
    ++counts_.cancels;
    return wire::SdpMessage{.bsdh = {.mid = kSrcAvailCancel}};
  }
  if (ring_.is_empty()) {
    if (!is_shut_down_) return std::nullopt;
    dis_conn_ = mseq;
    return wire::SdpMessage{.bsdh = {.mid = kDisConn}};
  }
  if (credits < kCreditsForBytes) return std::nullopt;
  if (resize_ == Resize::kWanted) {
    resize_ = Resize::kAsked;
    return wire::SdpMessage{.bsdh = {.mid = kChRcvBuf}, .size = kLargestPayload};
  }
  const bool is_large = ring_.front().size() >= settings_.zero_copy_threshold;
  return settings_.uses_zero_copy && is_large && declined_bytes_ == 0 ? make_src_avail(mseq, now)
                                                                      : make_data();
}

wire::SdpMessage DataSource::make_data() {
  if (resize_ == Resize::kNotNeeded &&
      payload_limit_ < std::min<std::size_t>(ring_.front().size(), kLargestPayload))
    resize_ = Resize::kWanted;
  const Bytes payload = take_for_copy(payload_limit_);
  declined_bytes_ -= std::min(declined_bytes_, payload.size());
  return {.bsdh = {.mid = wire::SdpMid::kData}, .payload = payload};
}

wire::SdpMessage DataSource::make_src_avail(wire::Mseq mseq, Time now) {
  // Only one advert may be open. It takes at most half of the ring, so that the next can be gathered
  // meanwhile.
  const Bytes waiting = ring_.front();
  const auto length = static_cast<std::uint32_t>(std::min(waiting.size(), ring_.capacity() / 2));
  const Bytes first_bytes =
      take_for_copy(std::min({kMostInlineBytes, payload_limit_ - wire::SrcAvailHeader::kSize, length - 1}));
  advert_ = Advert{.mseq = mseq,
                   .unread = length - static_cast<std::uint32_t>(first_bytes.size()),
                   .deadline = now + settings_.cancel_after};
  ++counts_.adverts;
  return {.bsdh = {.mid = wire::SdpMid::kSrcAvail},
          .advert = {.length = length,
                     .rkey = rkey_,
                     .address = reinterpret_cast<std::uintptr_t>(waiting.data())},
          .payload = first_bytes};
}

Bytes DataSource::take_for_copy(std::size_t most) {
  const Bytes taken = ring_.front().first(std::min(most, ring_.front().size()));
  ring_.pop(taken.size());
  counts_.copied += taken.size();
  return taken;
}

bool DataSource::is_stale(const wire::SdpMessage& answer) const {
  return advert_ && answer.bsdh.mseq_ack.ahead_of(advert_->mseq) < 0;
}

void DataSource::on_rdma_rd_compl(const wire::SdpMessage& message, Time now) {
  if (is_stale(message)) return;
  if (!advert_) throw StreamError{"the peer sent RdmaRdCompl while no SrcAvail was open"};
  if (message.size > advert_->unread) {
    throw StreamError{"the peer's RdmaRdCompl reports {} bytes, and only {} were left to read", message.size,
                      advert_->unread};
  }
  ring_.pop(message.size);
  counts_.read_by_peer += message.size;
  advert_->unread -= message.size;
  if (advert_->unread == 0) return advert_.reset();
  if (advert_->state == Advert::State::kOpen) advert_->deadline = now + settings_.cancel_after;
}

void DataSource::on_send_sm(const wire::SdpMessage& message) {
  // A peer may answer a SrcAvailCancel that has crossed its last RdmaRdCompl.
  if (!advert_ || is_stale(message)) return;
  declined_bytes_ = advert_->unread;
  ++counts_.declined;
  advert_.reset();
}

void DataSource::on_ch_rcv_buf_ack(const wire::SdpMessage& message) {
  if (resize_ != Resize::kAsked) throw StreamError{"the peer sent ChRcvBufAck while no ChRcvBuf was open"};
  resize_ = Resize::kAnswered;
  payload_limit_ = std::clamp(message.size, payload_limit_, kLargestPayload);
}

void DataSource::expire(Time now) {
  if (!advert_ || now < advert_->deadline) return;
  if (is_cancelling()) {
    throw StreamError{"the peer has not answered SrcAvailCancel for {} s",
                      std::chrono::ceil<std::chrono::seconds>(settings_.answer_timeout).count()};
  }
  advert_->state = Advert::State::kOverdue;
  advert_->deadline = kNever;
}

}  // namespace rocemu::clients::sdp
