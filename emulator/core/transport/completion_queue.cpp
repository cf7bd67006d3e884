#include "emulator/core/transport/completion_queue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::transport {
namespace {

bool is_wanted(abi::ArmRequest request, bool solicited) {
  return request.arming == abi::Arming::kEveryCompletion ||
         (request.arming == abi::Arming::kSolicitedOnly && solicited);
}

}  // namespace

void ModerationTimers::release_due() {
  while (next_deadline() <= now) deadlines.begin()->second->raise_event();
}

CompletionQueue::~CompletionQueue() {
  stop_holding();
  std::erase(overrun_cqs, this);
}

void CompletionQueue::push(abi::Cqe cqe, bool solicited) {
  if (overrun_) return;
  if (!has_room()) return overrun();
  if (has_timestamps) cqe.timestamp = events.timestamp();
  const std::uint32_t index = produced_++;
  ring.store(index, cqe);
  if (channel != abi::Handle::kNone)
    return publish_and_notify(index, solicited || cqe.status != abi::WcStatus::kSuccess);
  if (!is_batching_) publish();
}

[[gnu::noinline]] void CompletionQueue::publish_and_notify(std::uint32_t index, bool solicited) {
  // A client may arm again as soon as it sees the entry. That must not be taken for the request served here.
  const bool is_served = moderation_.period_us == 0 && is_wanted(ring.header().arm.load(), solicited);
  if (is_served) ring.header().arm.store({});
  publish();
  is_served ? deliver_event() : notify_if_armed(index, solicited);
}

[[gnu::noinline]] void CompletionQueue::overrun() {
  if (std::exchange(overrun_, true)) return;
  publish();
  counters.add(Counter::kCqOverruns);
  overrun_cqs.push_back(this);
  events.deliver(abi::Handle::kNone, {.type = abi::EventType::kCqError, .object = handle});
}

bool CompletionQueue::has_room(std::uint32_t count) {
  const auto fits = [&] { return std::uint64_t{produced_ - consumed_} + count <= depth; };
  if (!fits()) consumed_ = ring.header().consumed.load(std::memory_order_acquire);
  return fits();
}

void CompletionQueue::move_to(abi::CqRing new_ring, std::uint32_t new_depth) {
  if (overrun_) throw abi::ErrnoError{EINVAL, "the CQ has overrun"};
  const std::uint32_t unpolled = std::min(produced_ - ring.header().consumed.load(), depth);
  if (unpolled > new_depth)
    throw abi::ErrnoError{EINVAL, fmt::format("cqe is below the {} completions that the CQ holds", unpolled)};
  consumed_ = produced_ - unpolled;
  new_ring.take_over(ring, consumed_, unpolled);
  ring = new_ring;
  depth = new_depth;
}

void CompletionQueue::notify_if_armed(std::uint32_t index, bool solicited) {
  // The client arms and then polls. With this fence, either the client sees the CQE or the CQ sees the
  // request.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const abi::ArmRequest request = ring.header().arm.load();
  const bool predates_request = request.from == index + 1;
  if (!is_wanted(request, solicited) || predates_request) return;

  const bool has_enough = moderation_.count != 0 && ++held_cqes_ >= moderation_.count;
  if (has_enough || moderation_.period_us == 0) return raise_event();
  if (!held_until_)
    held_until_ = moderation_timers.deadlines.emplace(
        moderation_timers.now + std::chrono::microseconds{moderation_.period_us}, this);
}

void CompletionQueue::raise_event() {
  ring.header().arm.store({});
  deliver_event();
}

void CompletionQueue::deliver_event() {
  stop_holding();
  events.deliver(channel, {.type = abi::EventType::kCompletion, .object = handle});
}

void CompletionQueue::stop_holding() {
  if (held_until_) moderation_timers.deadlines.erase(*held_until_);
  held_until_.reset();
  held_cqes_ = 0;
}

}  // namespace rocemu::transport
