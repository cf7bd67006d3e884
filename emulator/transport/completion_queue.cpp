#include "emulator/transport/completion_queue.hpp"

namespace rocemu::transport {

void CompletionQueue::push(const abi::Completion& completion, bool solicited) {
  if (overrun_) return;
  if (!has_room()) {
    overrun_ = true;
    counters_.add(Counter::kCqOverruns);
    events_.deliver(abi::Handle::kNone, {.type = abi::EventType::kCqError, .object = handle_});
    return;
  }
  const std::uint32_t index = produced_++;
  ring_.store(index, completion);
  ring_.header().produced.store(produced_, std::memory_order_release);
  if (channel_ != abi::Handle::kNone)
    notify_if_armed(index, solicited || completion.status != abi::Status::kSuccess);
}

bool CompletionQueue::has_room() {
  if (produced_ - consumed_ >= ring_.capacity())
    consumed_ = ring_.header().consumed.load(std::memory_order_acquire);
  return produced_ - consumed_ < ring_.capacity();
}

void CompletionQueue::notify_if_armed(std::uint32_t index, bool solicited) {
  // The client arms and then polls. With this fence, it sees the entry or we see the request.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::atomic<abi::ArmRequest>& arm = ring_.header().arm;
  const abi::ArmRequest request = arm.load();
  const bool wanted = request.arming == abi::Arming::kEveryCompletion ||
                      (request.arming == abi::Arming::kSolicitedOnly && solicited);
  const bool predates_request = request.from == index + 1;
  if (!wanted || predates_request) return;
  arm.store({});
  events_.deliver(channel_, {.type = abi::EventType::kCompletion, .object = handle_});
}

}  // namespace rocemu::transport
