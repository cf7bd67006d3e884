#include "emulator/core/cm/mad_send_queue.hpp"

namespace rocemu::cm {
namespace {

using transport::Counter;

/// Only a port that cannot send, under a flood of requests, gets this far.
constexpr std::size_t kMaxQueued = 16384;

constexpr bool is_one_for_each_message(Counter first, Counter last) {
  return static_cast<std::size_t>(last) - static_cast<std::size_t>(first) + 1 ==
         std::variant_size_v<wire::CmMessage>;
}
static_assert(is_one_for_each_message(Counter::kCmSentRequests, Counter::kCmSentSidrReplies));
static_assert(is_one_for_each_message(Counter::kCmReceivedRequests, Counter::kCmReceivedSidrReplies));

}  // namespace

Counter counter_for(const wire::Mad& mad, Counter first) {
  return static_cast<Counter>(static_cast<std::size_t>(first) + mad.message.index());
}

void MadSendQueue::post(const wire::Route& route, const wire::Mad& mad) {
  if (queue_.size() == kMaxQueued) {
    counters_.add(Counter::kDropCmOutboxFull);
    return;
  }
  queue_.emplace_back(route, mad);
}

void MadSendQueue::transmit(transport::FrameBatch& batch) {
  for (; !queue_.empty() && batch.room() > 0; queue_.pop_front()) {
    const auto& [route, mad] = queue_.front();
    const wire::TransportHeaders headers{
        .bth = {.opcode = {wire::Service::kUd, wire::Operation::kSendOnly},
                .dest_qp = wire::kManagementQp,
                .psn = next_psn_},
        .deth = {.qkey = wire::kManagementQkey, .source_qp = wire::kManagementQp}};
    next_psn_ = next_psn_ + 1;
    batch.add(route, headers, serialize(mad));
    counters_.add(counter_for(mad, Counter::kCmSentRequests));
  }
}

}  // namespace rocemu::cm
