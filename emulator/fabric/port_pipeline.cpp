#include "emulator/fabric/port_pipeline.hpp"

#include <functional>
#include <vector>

namespace rocemu::fabric {
namespace {

using transport::Counter;

/// Twice what can arrive in one turn, so that a backlog shrinks while the turn stays bounded.
constexpr std::size_t kMostDeliveredPerTurn = 2 * transport::kBurstSize;

// A lossless switch takes frames only at its rate. With DCQCN a port's QPs share the line rate, as on
// hardware, and a long burst would fill the queue that DCQCN is meant to keep short.
std::optional<LinkShaper> shaper_for(const transport::Tuning& tuning, const EgressQueue* queue) {
  constexpr std::size_t kDcqcnBurst = std::size_t{64} << 10U;
  const bool is_lossless = queue != nullptr && queue->is_lossless();
  if (!tuning.uses_dcqcn)
    return is_lossless ? std::optional{LinkShaper{queue->rate(), SIZE_MAX}} : std::nullopt;
  return LinkShaper{is_lossless ? std::min(queue->rate(), tuning.dcqcn.line_rate) : tuning.dcqcn.line_rate,
                    kDcqcnBurst};
}

std::vector<Bytes> views_of(const std::vector<FrameCopy>& frames) { return {frames.begin(), frames.end()}; }

}  // namespace

PortPipeline::PortPipeline(device::Device& device, device::Port& port, RuleSet& rules,
                           SwitchPort* switch_port)
    : device_{device},
      port_{port},
      rules_{rules},
      switch_port_{switch_port},
      queue_{switch_port != nullptr ? switch_port->queue() : nullptr},
      shaper_{shaper_for(port.tuning, queue_)},
      impairments_{rules, device, port} {
  port.connect(*this);
  port.wqe_faults = this;
  if (switch_port != nullptr)
    port.set_promiscuous = std::bind_front(&SwitchPort::set_promiscuous, switch_port);
}

std::size_t PortPipeline::transmit(std::span<MutableBytes> buffers, Time now) {
  if (shaper_) buffers = buffers.first(std::min(buffers.size(), shaper_->room(now)));
  const std::size_t capacity = buffers.empty() ? 0 : buffers.front().size();
  const auto restore = [&](std::span<MutableBytes> unused) {
    for (MutableBytes& buffer : unused) buffer = {buffer.data(), capacity};
  };
  const std::span<MutableBytes> all = buffers;
  // Held frames that are due go first, and leave less room for new ones. They would pile up otherwise.
  const std::size_t released = release_departures(buffers, now);
  buffers = buffers.subspan(released);

  transport::FrameBatch batch{buffers};
  const std::size_t built = device_.transmit(port_, batch, now);
  if (port_.is_cut()) {
    restore(all);
    return 0;
  }
  if (shaper_) shaper_->note_sent(batch.bytes(), now);
  if (!impairments_.has_rules()) return released + built;

  // Duplicated and overtaken frames are due at once, and take the buffers after the last frame that remains.
  const std::size_t kept = impairments_.impair_departures(batch, buffers.first(built), now);
  restore(buffers.subspan(kept, built - kept));
  return released + kept + release_departures(buffers.subspan(kept), now);
}

std::size_t PortPipeline::release_departures(std::span<MutableBytes> buffers, Time now) {
  if (impairments_.held_departures().is_empty()) return 0;
  const std::size_t count = impairments_.release_departures(buffers, now);
  if (port_.is_cut()) {
    for (const Bytes frame : buffers.first(count)) port_.drop(Counter::kDropLinkDown, frame, now);
  }
  return count;
}

void PortPipeline::receive(std::span<const Bytes> frames, Time now) {
  received_.store(received_.load(std::memory_order_relaxed) + frames.size(), std::memory_order_relaxed);
  if (queue_ != nullptr) {
    for (const Bytes frame : frames) enqueue(frame, now);
    frames = {};
  }
  device_.receive(port_, impairments_.impair_arrivals(frames, now), now);
  if (!deliver_due_frames(now)) count_handled(now);
}

void PortPipeline::enqueue(Bytes frame, Time now) {
  const EgressQueue::Admission admission = queue_->enqueue(frame, now);
  if (admission == EgressQueue::Admission::kMarked) port_.counters.add(Counter::kQueueMarks);
  if (admission == EgressQueue::Admission::kDropped) port_.drop(Counter::kDropQueueFull, frame, now);
}

void PortPipeline::deliver_some(Time now) {
  std::vector<FrameCopy> frames;
  while (queue_ != nullptr && queue_->next_due() <= now && frames.size() < kMostDeliveredPerTurn)
    frames.push_back(queue_->dequeue());
  device_.receive(port_, impairments_.impair_arrivals(views_of(frames), now), now);

  frames.clear();
  while (impairments_.held_arrivals().next_due() <= now && frames.size() < kMostDeliveredPerTurn)
    frames.push_back(impairments_.take_arrival());
  device_.receive(port_, views_of(frames), now);
  count_handled(now);
}

// A frame in a lossless queue is still on its way, and must not cause a timeout. The delay of a rule or of a
// finite queue belongs to the network, and ACK timers must feel it. So such a frame counts as handled, unless
// it is already due.
void PortPipeline::count_handled(Time now) {
  const std::uint64_t received = received_.load(std::memory_order_relaxed);
  std::uint64_t handled = handled_.load(std::memory_order_relaxed);
  if (queue_ != nullptr && queue_->is_lossless() && !impairments_.has_rules()) {
    const std::uint64_t waiting = queue_->size() + impairments_.held_arrivals().size();
    handled = std::max(handled, received - std::min(received, waiting));
  } else if (next_arrival() > now) {
    handled = received;
  }
  handled_.store(handled, std::memory_order_release);
}

Time PortPipeline::next_deadline() const {
  const Time now = device_.now();
  Time deadline = next_arrival();
  // A departure that is already due waits for a buffer, and not for a time.
  if (const Time departure = impairments_.held_departures().next_due(); departure > now)
    deadline = std::min(deadline, departure);
  if (sends_again_at() > now && has_frames_to_send()) deadline = std::min(deadline, sends_again_at());
  return deadline;
}

std::size_t PortPipeline::held_frames() const {
  return impairments_.held_departures().size() + impairments_.held_arrivals().size() +
         (queue_ != nullptr ? queue_->size() : 0);
}

Time PortPipeline::holds_frames_until() const {
  return std::max({impairments_.held_departures().last_due(), impairments_.held_arrivals().last_due(),
                   queue_ != nullptr ? queue_->last_due() : Time{}});
}

}  // namespace rocemu::fabric
