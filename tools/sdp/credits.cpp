#include "tools/sdp/credits.hpp"

#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {

SdpCredits::SdpCredits(std::uint16_t our_bufs, std::uint16_t peer_bufs)
    : offers_{Offer{.bufs = our_bufs}}, peer_bufs_{peer_bufs} {}

void SdpCredits::stamp(wire::Bsdh& bsdh, std::uint16_t bufs) {
  offers_.push_back({received_, bufs});
  bsdh.bufs = bufs;
  bsdh.mseq = acknowledged_ + unacknowledged();
  bsdh.mseq_ack = received_;
  has_heard_only_updates_ = true;
}

void SdpCredits::receive(const wire::Bsdh& bsdh) {
  if (bsdh.mseq != received_ + 1)
    throw StreamError{"the peer sent MSeq {} where {} was due", bsdh.mseq.raw(), (received_ + 1).raw()};
  const std::uint32_t newly_acknowledged = bsdh.mseq_ack.raw() - acknowledged_.raw();
  if (newly_acknowledged > unacknowledged()) {
    throw StreamError{
        "the peer sent MSeqAck {}, which is not between its last one, {}, and our last MSeq, {}",
        bsdh.mseq_ack.raw(), acknowledged_.raw(), (acknowledged_ + unacknowledged()).raw()};
  }
  // The message is judged by the offer that the peer had seen, so a later offer cannot hide an overrun.
  if (const Offer& seen = offers_[newly_acknowledged]; seen.left_after(bsdh.mseq) < 0) {
    throw StreamError{"the peer overran its credits: it sent MSeq {}, and had credit up to {}",
                      bsdh.mseq.raw(), (seen.mseq_ack + seen.bufs).raw()};
  }
  if (const std::uint32_t under_way = unacknowledged() - newly_acknowledged; bsdh.bufs < under_way) {
    throw StreamError{"the peer took back credits that were used: its Bufs is {}, with {} messages under way",
                      bsdh.bufs, under_way};
  }
  offers_.erase(offers_.begin(), offers_.begin() + newly_acknowledged);
  acknowledged_ = bsdh.mseq_ack;
  received_ = bsdh.mseq;
  peer_bufs_ = bsdh.bufs;
  has_heard_only_updates_ &= bsdh.mid == wire::SdpMid::kData && bsdh.length == wire::Bsdh::kSize;
}

// When both readers have stalled, each update leaves its sender short of credit. If that drew an update in
// return, the two sides would go on for ever. So while both have few receives, an update gets no reply.
bool SdpCredits::needs_update(std::uint16_t bufs, bool awaits_answer) const {
  const auto are_few = [](std::uint16_t receives) { return receives <= kCreditsForBytes; };
  const Offer& last = offers_.back();
  // The peer may be holding back a reply for that reason, which no longer holds.
  if (are_few(last.bufs) && bufs > last.bufs) return true;

  const auto left = static_cast<std::uint32_t>(last.left_after(received_));
  if (left >= kCreditsForBytes) return bufs > left + (left / 2);
  const bool is_idle_reply = has_heard_only_updates_ && left > 0 && !awaits_answer;
  return bufs > left && !(is_idle_reply && are_few(bufs) && are_few(peer_bufs_));
}

}  // namespace rocemu::clients::sdp
