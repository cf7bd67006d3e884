#include "emulator/core/device/scheduler.hpp"

#include <algorithm>
#include <chrono>

namespace rocemu::device {
namespace {

constexpr Time kLongestRound = std::chrono::milliseconds{4};
constexpr std::size_t kShortTurn = 2;

}  // namespace

void Scheduler::activate(ScheduledQp& qp) {
  const std::uint8_t port = qp.context().path.port().number;
  if (std::exchange(qp.listed_port_, port) != port) {
    qp.acknowledging_link_.unlink();
    qp.ready_link_.unlink();
    qp.window_link_.unlink();
  }
  Lists& lists = lists_of(port);
  if (lists.window.is_limited())
    qp.has_requester() ? qp.share_.shrink_to(qp.outstanding_packets()) : qp.share_.give_up();
  if (qp.owes_acknowledgement() && !qp.acknowledging_link_.is_linked()) lists.acknowledging.push_back(qp);
  make_ready(lists, qp);
  watch_deadline(qp);
}

void Scheduler::make_ready(Lists& lists, ScheduledQp& qp) const {
  if (qp.ready_link_.is_linked()) return;
  qp.ready_since_ = now_;
  qp.ready_since_turn_ = lists.turns;
  lists.ready.push_back(qp);
}

void Scheduler::transmit(std::uint8_t port, transport::FrameBatch& batch, Time now) {
  now_ = now;
  Lists& lists = lists_of(port);
  while (!lists.acknowledging.empty() && batch.room() > 0) {
    ScheduledQp& qp = lists.acknowledging.front();
    lists.acknowledging.pop_front();
    if (qp.owes_acknowledgement()) qp.transmit_acknowledgement(batch, now);
  }
  for (unsigned visits = 0; visits < kMaxVisitsPerTurn && batch.room() > 0; ++visits) {
    if (lists.admits_waiting_qp()) {
      ScheduledQp& qp = lists.waiting.front();
      lists.waiting.pop_front();
      give_turn(lists, qp, batch, /*has_new_requests=*/true);
    } else if (!lists.ready.empty()) {
      ScheduledQp& qp = lists.ready.front();
      lists.ready.pop_front();
      qp.note_wait(now - qp.ready_since_, lists.turns - qp.ready_since_turn_);
      give_turn(lists, qp, batch, lists.window.has_room());
    } else {
      break;
    }
  }
}

void Scheduler::give_turn(Lists& lists, ScheduledQp& qp, transport::FrameBatch& batch,
                          bool has_new_requests) {
  const bool is_limited = lists.window.is_limited();
  const std::uint64_t outstanding = is_limited ? qp.outstanding_packets() : 0;
  // On a wire, the peer's ACK timer runs while its read waits here. So when a round takes long, each QP sends
  // only a few responses in its turn.
  const bool is_short = is_limited && qp.owes_response() && now_ - qp.ready_since_ > kLongestRound;
  batch.allow(
      {.frames = is_short ? kShortTurn : transport::kBurstSize, .has_new_requests = has_new_requests});
  const std::size_t frames = batch.size();
  const bool wants_more = qp.transmit(batch, now_);
  if (batch.size() > frames) ++lists.turns;
  if (wants_more) make_ready(lists, qp);
  if (batch.has_refused_request() && !qp.window_link_.is_linked()) lists.waiting.push_back(qp);
  batch.allow({});
  if (is_limited && qp.outstanding_packets() > outstanding)
    lists.window.grow(qp.share_, qp.outstanding_packets() - outstanding, now_);
  watch_pace(qp);
  watch_deadline(qp);
}

Time Scheduler::next_deadline() const {
  Time deadline = std::min(next_timer(), next_resumption());
  for (const Lists& lists : lists_) {
    if (!lists.waiting.empty() && !lists.window.has_room())
      deadline = std::min(deadline, lists.window.lapses_at());
  }
  return deadline;
}

bool Scheduler::resume(Time now) {
  now_ = std::max(now_, now);
  unsigned visits = 0;
  for (; visits < kMaxVisitsPerTurn && next_resumption() <= now; ++visits) {
    ScheduledQp& qp = *paced_.begin();
    qp.paced_link_.unlink();
    qp.resume_at_ = kNever;
    activate(qp);
  }
  return visits > 0;
}

// This runs with the timers, so that a window does not lapse while its ACKs lie unread in the port.
void Scheduler::reopen_windows(Time now) {
  for (Lists& lists : lists_) {
    if (!lists.window.has_room() && lists.window.lapses_at() <= now) lists.window.lapse(now);
  }
}

void Scheduler::watch_pace(ScheduledQp& qp) {
  const Time wanted = qp.context().path.pacer().resume_at();
  if (wanted == qp.resume_at_) return;
  qp.paced_link_.unlink();
  qp.resume_at_ = wanted;
  if (wanted != kNever) paced_.insert(qp);
}

ScheduledQp* Scheduler::take_expired(Time now) {
  for (unsigned visits = 0; visits < kMaxVisitsPerTurn && !timers_.empty() && next_timer() <= now; ++visits) {
    ScheduledQp& qp = *timers_.begin();
    if (qp.deadline() > now) {
      watch_again(qp);
      continue;
    }
    // The QP keeps its `wake_at_`, so no later deadline puts it back among the timers.
    qp.timer_link_.unlink();
    return &qp;
  }
  return nullptr;
}

void Scheduler::expire(ScheduledQp& qp) {
  qp.expire();
  watch_again(qp);
  activate(qp);
}

void Scheduler::watch_again(ScheduledQp& qp) {
  qp.timer_link_.unlink();
  qp.wake_at_ = kNever;
  watch_deadline(qp);
}

void Scheduler::watch_deadline(ScheduledQp& qp) {
  if (qp.deadline() >= qp.wake_at_) return;
  qp.timer_link_.unlink();
  qp.wake_at_ = qp.deadline();
  timers_.insert(qp);
}

}  // namespace rocemu::device
