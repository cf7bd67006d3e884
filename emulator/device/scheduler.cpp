#include "emulator/device/scheduler.hpp"

namespace rocemu::device {
namespace {

/// Bounds one turn when very many QPs become ready or time out together. The rest follow in the next.
constexpr unsigned kMaxVisitsPerTurn = 256;

}  // namespace

void Scheduler::activate(ScheduledQp& qp) {
  const std::uint8_t port = qp.context().port->number;
  if (std::exchange(qp.listed_port_, port) != port) {
    qp.acknowledging_link_.unlink();
    qp.ready_link_.unlink();
  }
  Lists& lists = lists_[port - abi::kFirstPort];
  if (qp.owes_acknowledgement() && !qp.acknowledging_link_.is_linked()) lists.acknowledging.push_back(qp);
  if (!qp.ready_link_.is_linked()) lists.ready.push_back(qp);
  watch_deadline(qp);
}

void Scheduler::transmit(std::uint8_t port, transport::FrameBatch& batch, Time now) {
  Lists& lists = lists_[port - abi::kFirstPort];
  while (!lists.acknowledging.empty() && batch.room() > 0) {
    ScheduledQp& qp = lists.acknowledging.front();
    lists.acknowledging.pop_front();
    if (qp.owes_acknowledgement()) qp.transmit_acknowledgement(batch, now);
  }
  for (unsigned visits = 0; visits < kMaxVisitsPerTurn && !lists.ready.empty() && batch.room() > 0;
       ++visits) {
    ScheduledQp& qp = lists.ready.front();
    lists.ready.pop_front();
    if (qp.transmit(batch, now)) lists.ready.push_back(qp);
    watch_pace(qp);
    watch_deadline(qp);
  }
}

bool Scheduler::resume(Time now) {
  unsigned visits = 0;
  for (; visits < kMaxVisitsPerTurn && next_resumption() <= now; ++visits) {
    ScheduledQp& qp = *paced_.begin();
    qp.paced_link_.unlink();
    qp.resume_at_ = kNever;
    activate(qp);
  }
  return visits > 0;
}

void Scheduler::watch_pace(ScheduledQp& qp) {
  const Time wanted = qp.context().pacer.resume_at();
  if (wanted == qp.resume_at_) return;
  qp.paced_link_.unlink();
  qp.resume_at_ = wanted;
  if (wanted != kNever) paced_.insert(qp);
}

void Scheduler::expire(Time now) {
  for (unsigned visits = 0; visits < kMaxVisitsPerTurn && !timers_.empty() && next_timer() <= now; ++visits) {
    ScheduledQp& qp = *timers_.begin();
    qp.timer_link_.unlink();
    qp.wake_at_ = kNever;
    if (qp.deadline() <= now) {
      qp.expire();
      activate(qp);
    } else {
      watch_deadline(qp);
    }
  }
}

void Scheduler::watch_deadline(ScheduledQp& qp) {
  if (qp.deadline() >= qp.wake_at_) return;
  qp.timer_link_.unlink();
  qp.wake_at_ = qp.deadline();
  timers_.insert(qp);
}

}  // namespace rocemu::device
