#include "emulator/capture/analysis/unreliable_checker.hpp"

namespace rocemu::analysis {

PacketAnnotation UnreliableChecker::on_request(const CapturedPacket& request) {
  // A UD QP uses one PSN sequence for all its peers, so a step within one flow means nothing.
  if (flow_.is_datagram()) {
    messages_.accept(request, next_++, 1, {});
    return {};
  }
  if (!origin_) origin_ = request.psn();
  if (!mtu_.is_certain) mtu_ = flow_.mtu();
  const PsnPosition position = position_of(request.psn(), *origin_, next_);
  if (position != next_) {
    report_break(request, position);
    messages_.lose_track();
  }
  messages_.accept(request, position, 1, mtu_);
  next_ = position + 1;
  high_ = std::max(high_, next_);
  return {.position = position};
}

void UnreliableChecker::report_break(const CapturedPacket& request, PsnPosition position) {
  if (position == high_) return;
  ++flow_.stats.gaps;
  const RdmaMessage* broken = messages_.in_progress();
  const FindingLocation location{&flow_, request.frame, broken != nullptr ? broken->first_frame : 0};
  const std::string consequence =
      broken == nullptr ? "UC sends nothing again"
                        : fmt::format("UC sends nothing again, so the {} that began at frame {} is lost",
                                      broken->family, broken->first_frame);
  if (position > high_) {
    findings_.add(Kind::kGap, location, "{} missing before this packet from {}. {}.",
                  psns_are(request.psn() + static_cast<std::uint64_t>(high_ - position), position - high_),
                  flow_.sender, consequence);
  } else {
    findings_.add(Kind::kGap, location, "PSN {} from {} comes out of order. {}.", request.psn(), flow_.sender,
                  consequence);
  }
}

}  // namespace rocemu::analysis
