#include "emulator/device/scheduler.hpp"

namespace rocemu::device {
namespace {

/// Bounds one turn when very many QPs become ready or time out together. The rest follow in the next.
constexpr unsigned kMaxVisitsPerTurn = 256;

}  // namespace

void Scheduler::activate(ScheduledQp& qp) {
  if (qp.owes_acknowledgement() && !qp.acknowledging_link_.is_linked()) acknowledging_.push_back(qp);
  if (!qp.ready_link_.is_linked()) ready_.push_back(qp);
  watch_deadline(qp);
}

void Scheduler::transmit(transport::FrameBatch& batch, Time now) {
  while (!acknowledging_.empty() && batch.room() > 0) {
    ScheduledQp& qp = acknowledging_.front();
    acknowledging_.pop_front();
    if (qp.owes_acknowledgement()) qp.transmit_acknowledgement(batch);
  }
  for (unsigned visits = 0; visits < kMaxVisitsPerTurn && !ready_.empty() && batch.room() > 0; ++visits) {
    ScheduledQp& qp = ready_.front();
    ready_.pop_front();
    qp.transmit(batch, now);
    // A QP that left room has nothing more to send until something else happens to it.
    if (batch.room() == 0) ready_.push_back(qp);
    watch_deadline(qp);
  }
}

void Scheduler::expire(Time now) {
  for (unsigned visits = 0; visits < kMaxVisitsPerTurn && !timers_.empty() && next_deadline() <= now;
       ++visits) {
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
