#include "emulator/core/device/overdue_qps.hpp"

#include "emulator/core/device/device.hpp"

namespace rocemu::device {
namespace {

bool is_about_to_answer(const Device& device, const Port& port, const transport::QpContext& requester) {
  if (!port.is_up) return false;
  if (port.has_unsent_responses()) return true;
  const ScheduledQp* peer = device.find_qp(wire::Qpn{requester.attributes.remote_qpn});
  return peer != nullptr && peer->owes_response() &&
         wire::Qpn{peer->context().attributes.remote_qpn} == requester.qpn;
}

}  // namespace

void OverdueQps::add(ScheduledQp& qp) {
  const Peer peer = qp.awaits_response() ? find_peer(qp) : Peer{};
  if (peer.device == nullptr) return scheduler_.expire(qp);
  wait_for(*peer.port, qp, peer.device);
}

OverdueQps::Peer OverdueQps::find_peer(const ScheduledQp& qp) const {
  for (const Device* device : neighbours_) {
    for (const Port& port : device->ports()) {
      if (port.has_address(qp.context().path.route().destination)) return {device, &port};
    }
  }
  return {};
}

void OverdueQps::wait_for(const Port& port, const ScheduledQp& qp, const Device* peer) {
  auto queue = std::ranges::find(waiting_, &port, &Queue::port);
  if (queue == waiting_.end()) queue = waiting_.insert(queue, {&port});
  queue->entries.push_back({qp.context().qpn, qp.deadline(), port.frames_forwarded(), peer});
}

bool OverdueQps::take_steps(Time now) {
  unsigned steps = 0;
  for (Queue& queue : waiting_) {
    for (; steps < kMaxVisitsPerTurn && !queue.entries.empty() &&
           queue.entries.front().frames <= queue.port->frames_handled();
         ++steps) {
      const Entry entry = queue.entries.front();
      queue.entries.pop_front();
      take_step(entry, *queue.port, now);
    }
  }
  waiting_.remove_if([](const Queue& queue) { return queue.entries.empty(); });
  return steps > 0;
}

void OverdueQps::take_step(const Entry& entry, const Port& port, Time now) {
  ScheduledQp* qp = device_.find_qp(entry.qpn);
  if (qp == nullptr) return;
  if (qp->deadline() != entry.deadline) return scheduler_.watch_again(*qp);
  if (entry.peer == nullptr) return scheduler_.expire(*qp);

  const auto alone = device_.act_alone();
  if (!is_about_to_answer(*entry.peer, port, qp->context()))
    return wait_for(device_.port(qp->context().path.port().number), *qp, nullptr);
  qp->postpone_timeout(now);
  scheduler_.watch_again(*qp);
}

}  // namespace rocemu::device
