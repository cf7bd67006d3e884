#include "emulator/fabric/switch.hpp"

#include "emulator/fabric/rule.hpp"
#include "wire/congestion.hpp"
#include "wire/packet.hpp"

namespace rocemu::fabric {
namespace {

double share_marked_at(const SwitchSettings& settings, std::size_t depth) {
  if (depth <= settings.marks_from) return 0;
  if (depth >= settings.marks_all_from) return 1;
  return settings.most_marked * static_cast<double>(depth - settings.marks_from) /
         static_cast<double>(settings.marks_all_from - settings.marks_from);
}

}  // namespace

// The queue must get deep enough to mark every packet before it pushes back, or DCQCN would never see it.
bool EgressQueue::pushes_back(Time now) const {
  constexpr std::size_t kLeastDepth = std::size_t{256} << 10U;
  return is_lossless() &&
         link_.queued_bytes(now) >
             std::max(kLeastDepth, std::min(2 * settings_.marks_all_from, kMostHeldBytes / 2));
}

EgressQueue::Admission EgressQueue::enqueue(Bytes frame, Time now) {
  const std::size_t depth = link_.queued_bytes(now);
  const std::optional<Time> due =
      link_.enqueue(frame.size(), settings_.queue_bytes.value_or(kMostHeldBytes), now);
  if (!due) {
    mirror(frame);
    return Admission::kDropped;
  }
  FrameCopy& copy = frames_.emplace_back(*due, FrameCopy{frame.begin(), frame.end()}).second;
  const bool marks = should_mark(frame, depth);
  if (marks) wire::mark_congested(copy);
  mirror(copy);
  return marks ? Admission::kMarked : Admission::kQueued;
}

FrameCopy EgressQueue::dequeue() {
  FrameCopy frame = std::move(frames_.front().second);
  frames_.pop_front();
  return frame;
}

bool EgressQueue::should_mark(Bytes frame, std::size_t depth) {
  const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame);
  return layout && layout->is_ip && (layout->traffic_class() & wire::kEcnMask) != 0 &&
         std::bernoulli_distribution{share_marked_at(settings_, depth)}(random_);
}

void EgressQueue::mirror(Bytes frame) const {
  if (mirror_ != nullptr && mirror_->is_recording() && plan_.port_with(wire::MacAddress::from_bytes(frame)))
    mirror_->record(frame);
}

Switch::Switch(const SwitchPlan& plan, const std::optional<SwitchSettings>& settings, const Mirror* mirror)
    : plan_{plan}, mirror_{mirror}, settings_{settings} {
  while (ports_.size() < plan.ports().size()) ports_.emplace_back(plan, settings, mirror);
}

SwitchPort& Switch::renew_port(std::size_t index) {
  if (index == ports_.size()) return ports_.emplace_back(plan_, settings_, mirror_);
  SwitchPort& port = ports_.at(index);
  if (settings_) port.queue_.emplace(plan_, *settings_, mirror_);
  port.forwarded_ = 0;
  port.is_promiscuous_ = false;
  return port;
}

// A multicast frame goes to every port, including its sender's, whose own QPs may be members of the group. A
// frame for an unknown address goes to the other ports that are promiscuous. If it is a RoCE packet it also
// goes back to its sender, which drops it and so can explain the loss.
Switch::PortList Switch::egress_ports(std::size_t ingress, Bytes frame) const {
  const wire::MacAddress destination = wire::MacAddress::from_bytes(frame);
  PortList ports;
  if (const std::optional<std::size_t> owner = plan_.port_with(destination)) {
    ports.push_back(*owner);
    return ports;
  }
  wire::Packet packet;
  const bool returns = !parse(frame, packet);
  for (std::size_t port = 0; port < ports_.size(); ++port) {
    if (destination.is_multicast() || (port == ingress ? returns : ports_[port].is_promiscuous_))
      ports.push_back(port);
  }
  return ports;
}

// A queue mirrors its frames itself, once it has marked them. A flooded frame enters several queues or none,
// so it is mirrored here, once and without a mark.
void Switch::mirror_unqueued(std::span<const Bytes> frames) const {
  for (const Bytes frame : frames) {
    if (!settings_ || !plan_.port_with(wire::MacAddress::from_bytes(frame))) mirror_->record(frame);
  }
}

}  // namespace rocemu::fabric
