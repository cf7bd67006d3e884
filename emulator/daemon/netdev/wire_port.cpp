#include "emulator/daemon/netdev/wire_port.hpp"

#include "wire/host_frames.hpp"
#include "wire/ip_headers.hpp"

namespace rocemu::netdev {
namespace {

using namespace std::chrono_literals;

/// Few links report a change by themselves, and none reports its losses, so the port checks this often.
constexpr Time kCheckInterval = 100ms;
constexpr Time kQueueRetry = 500us;
/// A link that cannot wake the engine is polled, and less often the longer it has been quiet.
constexpr Time kShortestPoll = 20us;
constexpr Time kLongestPoll = 2ms;
constexpr int kQuietToPollRatio = 8;
/// This is enough for the send windows of two QPs.
constexpr std::size_t kMaxWaitingFrames = 256;

}  // namespace

WirePort::WirePort(Link& link, IpLayer& layer, Hooks hooks)
    : link_{link}, layer_{layer}, hooks_{std::move(hooks)}, neighbours_{layer} {
  layer_.attach(*this);
}

wire::Reachability WirePort::reach(const wire::IpAddress& destination, const wire::IpAddress& source) {
  return is_local(destination) ? wire::Reachability::kReachable : neighbours_.find(destination, source).reach;
}

void WirePort::set_membership(const wire::IpAddress& group, bool is_member) {
  layer_.set_membership(group, is_member);
  if (is_member) {
    groups_.insert(group);
  } else {
    groups_.erase(group);
  }
  update_multicast_filter();
}

void WirePort::update_multicast_filter() {
  std::vector<wire::MacAddress> macs;
  const auto add = [&](const wire::IpAddress& group) {
    if (std::ranges::find(macs, group.group_mac()) == macs.end()) macs.push_back(group.group_mac());
  };
  for (const wire::IpAddress& address : addresses_) {
    if (address.is_v4()) continue;
    add(wire::kAllNodes);
    add(solicited_node_group(address));
  }
  std::ranges::for_each(groups_, add);
  link_.listen_to(macs);
}

std::span<const Bytes> WirePort::receive() {
  received_.clear();
  looped_in_use_ = std::exchange(looped_, {});
  for (const Frame& frame : looped_in_use_) received_.emplace_back(frame);

  // A burst that is all for the IP layer must not look like an empty queue, or the engine would sleep on the
  // rest.
  constexpr int kMostBursts = 64;
  for (int burst = 0; burst < kMostBursts; ++burst) {
    const std::span<const Bytes> frames = link_.receive();
    if (frames.empty()) break;
    last_traffic_ = now_;
    for (const Bytes frame : frames) {
      if (hooks_.on_frame) hooks_.on_frame(frame);
      if (!layer_.consume(frame) || is_promiscuous_) received_.push_back(frame);
    }
    if (!received_.empty()) break;
    if (burst + 1 == kMostBursts) next_check_ = {};
  }
  send_queued();
  return received_;
}

std::span<MutableBytes> WirePort::transmit_buffers() {
  // Frames that have waited go first, so that a flow stays in order.
  release_held();
  send_queued();
  return queued_.empty() ? link_.transmit_buffers() : std::span<MutableBytes>{};
}

void WirePort::transmit(std::span<const MutableBytes> frames) {
  outgoing_.clear();
  for (const MutableBytes frame : frames) {
    Disposition disposition = frame.empty() ? Disposition::kDrop : address(frame);
    if (disposition == Disposition::kHold && held_.size() == kMaxWaitingFrames)
      disposition = drop(Loss::kNoNeighbour, frame);
    if (disposition == Disposition::kHold) held_.emplace_back(frame.begin(), frame.end());
    if (disposition == Disposition::kSend && hooks_.on_frame) hooks_.on_frame(frame);
    outgoing_.push_back(disposition == Disposition::kSend ? frame : frame.first(0));
  }
  link_.transmit(outgoing_);
  last_traffic_ = now_;
}

WirePort::Disposition WirePort::address(MutableBytes frame) {
  if (const wire::MacAddress given = wire::MacAddress::from_bytes(frame); given != kNextHop) {
    if (given == state_.mac) return loop_back(frame);
    if (given.is_multicast()) looped_.emplace_back(frame.begin(), frame.end());
    return admit_to_wire(frame);
  }
  const wire::IpAddress destination = wire::destination_of_own_frame(frame);
  const auto stamp = [&](const wire::MacAddress& mac) {
    wire::Writer out{frame};
    out.write(mac.bytes);
    out.write(state_.mac.bytes);
  };
  if (is_local(destination)) {
    stamp(state_.mac);
    return loop_back(frame);
  }
  if (admit_to_wire(frame) == Disposition::kDrop) return Disposition::kDrop;
  const Neighbours::Answer answer = neighbours_.find(destination, wire::source_of_own_frame(frame));
  if (answer.reach == wire::Reachability::kUnreachable) return drop(Loss::kNoNeighbour, frame);
  if (answer.reach == wire::Reachability::kResolving) return Disposition::kHold;
  stamp(answer.mac);
  return Disposition::kSend;
}

WirePort::Disposition WirePort::loop_back(Bytes frame) {
  looped_.emplace_back(frame.begin(), frame.end());
  if (hooks_.on_frame) hooks_.on_frame(frame);
  return Disposition::kDrop;
}

WirePort::Disposition WirePort::drop(Loss loss, Bytes frame) const {
  hooks_.on_loss(loss, 1, frame);
  return Disposition::kDrop;
}

WirePort::Disposition WirePort::admit_to_wire(Bytes frame) const {
  if (!state_.is_up) return drop(Loss::kLinkDown, frame);
  const bool fits = frame.size() - wire::ethernet_size_of_own_frame(frame) <= state_.mtu;
  return fits ? Disposition::kSend : drop(Loss::kTooLarge, frame);
}

void WirePort::release_held() {
  if (!neighbours_.take_changes()) return;
  for (Frame& frame : std::exchange(held_, {})) {
    const Disposition disposition = address(frame);
    if (disposition != Disposition::kDrop)
      (disposition == Disposition::kSend ? queued_ : held_).push_back(std::move(frame));
  }
}

void WirePort::send(Frame frame) {
  if (!state_.is_up || admit_to_wire(frame) == Disposition::kDrop) return;
  if (queued_.size() >= kMaxWaitingFrames) return hooks_.on_loss(Loss::kUnsent, 1, frame);
  queued_.push_back(std::move(frame));
}

void WirePort::send_queued() {
  while (!queued_.empty()) {
    const std::span<MutableBytes> all = link_.transmit_buffers();
    const std::span<MutableBytes> buffers = all.first(std::min(all.size(), queued_.size()));
    if (buffers.empty()) return;
    for (MutableBytes& buffer : buffers) {
      const Frame frame = std::move(queued_.front());
      queued_.pop_front();
      // The answer to a ping is as long as its sender likes.
      if (frame.size() > buffer.size()) {
        buffer = {};
        drop(Loss::kTooLarge, frame);
        continue;
      }
      buffer = buffer.first(frame.size());
      copy_bytes(frame, buffer);
      if (hooks_.on_frame) hooks_.on_frame(buffer);
    }
    link_.transmit(buffers);
    last_traffic_ = now_;
  }
}

void WirePort::tick(Time now) {
  now_ = now;
  if (now >= next_check_) check_link();
  link_.tick(now);
  neighbours_.tick(now);
  release_held();
  send_queued();
}

Time WirePort::next_deadline() const {
  Time deadline = std::min({next_check_, link_.next_deadline(), neighbours_.next_deadline()});
  if (!looped_.empty()) return now_;
  if (!queued_.empty()) deadline = std::min(deadline, now_ + kQueueRetry);
  if (link_.rx_notification().kind != RxNotification::Kind::kPolled) return deadline;
  return std::min(deadline,
                  now_ + std::clamp((now_ - last_traffic_) / kQuietToPollRatio, kShortestPoll, kLongestPoll));
}

void WirePort::report_link_losses() {
  const LinkLosses losses = link_.take_losses();
  hooks_.on_loss(Loss::kMissed, losses.missed, {});
  for (const Frame& frame : losses.unsent_frames) drop(Loss::kUnsent, frame);
  hooks_.on_loss(Loss::kUnsent, losses.unsent - losses.unsent_frames.size(), {});
}

void WirePort::check_link() {
  next_check_ = now_ + kCheckInterval;
  report_link_losses();

  const LinkState state = link_.state();
  if (!std::exchange(has_changed_, false) && state == state_) return;
  state_ = state;
  if (!state_.is_up) {
    for (const Frame& frame : std::exchange(queued_, {})) drop(Loss::kLinkDown, frame);
  }
  layer_.follow(state_);
  addresses_ = layer_.addresses();
  update_multicast_filter();
  neighbours_.revalidate_all();
  hooks_.on_change(state_, addresses_);
}

void WirePort::on_neighbour(const wire::IpAddress& address, const wire::MacAddress& mac) {
  neighbours_.learn(address, mac);
}

void WirePort::on_change() {
  has_changed_ = true;
  next_check_ = {};
}

bool WirePort::is_local(const wire::IpAddress& address) const {
  return std::ranges::find(addresses_, address) != addresses_.end();
}

}  // namespace rocemu::netdev
