// Holds RC and XRC to their model: each WQE takes effect once and in order.
#include "tests/simulator/reliable_plan.hpp"

namespace rocemu::test {
namespace {

using abi::SendFlag;
using abi::SendOpcode;
using abi::WcStatus;

void scatter(Bytes data, std::span<const abi::Sge> sges, MutableBytes memory) {
  wire::Reader in{data};
  for (const abi::Sge& sge : sges) {
    copy_bytes(in.take(std::min<std::size_t>(sge.length, in.rest().size())), memory.subspan(sge.address));
  }
}

class ReliableFlow final : public Flow {
 public:
  explicit ReliableFlow(const FlowSetup& setup)
      : setup_{setup},
        rng_{setup.rng},
        receive_eagerness_{rng_.one_of({40U, 90U, 100U, 100U})},
        steps_{plan_reliable_wqes(setup)} {
    for (std::uint32_t index = 0; index < steps_.size(); ++index) {
      if (steps_[index].receive) receiving_steps_.push_back(index);
    }
  }

  void act(bool /*healed*/) override {
    for (; posted_ < steps_.size() && rng_.percent(70); ++posted_) {
      const Step& step = steps_[posted_];
      const bool is_inline = step.request.flags.has(SendFlag::kInline);
      setup_.from.host.post_send(setup_.from.qp, step.request,
                                 is_inline ? Bytes{step.data} : std::as_bytes(std::span{step.local}));
    }
    for (; receives_posted_ < receiving_steps_.size() && rng_.percent(receive_eagerness_);
         ++receives_posted_) {
      const std::uint32_t index = receiving_steps_[receives_posted_];
      setup_.to.receiver.receives.post(index, steps_[index].receive.value());
      if (setup_.to.has_failed()) setup_.to.host.context.ring_doorbell(setup_.to.qp.qpn);
    }
  }

  void on_send_completion(const abi::Cqe& completion) override {
    insist(completion.tag >= completed_ && completion.tag < posted_, "sends complete once, and in order");
    insist(succeeded_ == completed_ || completion.status == WcStatus::kFlushed,
           "after an error, nothing but flushes follows");
    pass_unsignalled_before(completion.tag);
    const Step& step = steps_[completed_++];
    if (completion.status != WcStatus::kSuccess) return;
    insist(step.request.flags.has(SendFlag::kSignalled), "unsignalled work that succeeds has no completion");
    insist(completion.byte_length == step.data.size(), "a completion has the message's length");
    check_success(steps_[succeeded_++]);
  }

  void on_receive_completion(const abi::Cqe& completion) override {
    insist(receives_completed_ < receives_posted_ && completion.tag == receiving_steps_[receives_completed_],
           "receives complete once, and in order");
    const bool failed_before = receives_succeeded_ < receives_completed_++;
    insist(!failed_before || completion.status == WcStatus::kFlushed,
           "after an error, every receive is flushed");
    if (completion.status != WcStatus::kSuccess) return;
    ++receives_succeeded_;

    const Step& step = steps_[completion.tag];
    const bool invalidates = step.request.opcode == SendOpcode::kSendWithInvalidate;
    insist(completion.byte_length == step.data.size(), "a receive has the message's length");
    insist(completion.flags.has(abi::CqeFlag::kImmediate) == has_immediate(step.request.opcode) &&
               completion.flags.has(abi::CqeFlag::kInvalidate) == invalidates &&
               (completion.flags.empty() || completion.immediate == step.request.immediate),
           "a receive has the message's immediate, or the key that it invalidated");
    insist(!invalidates || !setup_.to.is_valid(step.request.immediate, step.request.remote_address),
           "the key is free by then");
    insist(!step.is_send() || setup_.to.gather(step.receive.value(), step.data.size()) == step.data,
           "a receive holds the message when it completes");
  }

  bool is_finished() const override {
    return completed_ == steps_.size() && receives_completed_ == receiving_steps_.size();
  }

  void settle(MutableBytes sender_memory, MutableBytes receiver_memory) override {
    pass_unsignalled_before(posted_);
    insist(receives_completed_ == receives_posted_ || setup_.to.is_xrc(),
           "all posted receives complete, unless they are shared");
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      const bool succeeded = index < succeeded_;
      // A WQE that did not succeed may have done any part of what it would have, but nothing else.
      const auto apply = [&](Bytes data, std::span<const abi::Sge> place, MutableBytes expected,
                             const Endpoint& end) {
        if (succeeded) return scatter(data, place, expected);
        wire::Reader in{data};
        for (const abi::Sge& sge : place) {
          const Bytes part = in.take(std::min<std::size_t>(sge.length, in.rest().size()));
          const Bytes actual = end.host.memory.at({sge.address, part.size()});
          for (std::size_t i = 0; i < part.size(); ++i) {
            if (actual[i] == part[i]) expected[sge.address + i] = part[i];
          }
        }
      };
      const abi::Sge remote{step.request.remote_address, static_cast<std::uint32_t>(step.stored.size())};
      apply(step.stored, {&remote, 1}, receiver_memory, setup_.to);
      if (step.is_send()) apply(step.data, step.receive.value(), receiver_memory, setup_.to);
      if (brings_data(step.request.opcode)) apply(step.data, step.local, sender_memory, setup_.from);
      if (succeeded && step.receive) {
        const auto position = std::ranges::find(receiving_steps_, index) - receiving_steps_.begin();
        insist(static_cast<std::size_t>(position) < receives_succeeded_,
               "a send that succeeded was received");
      }
    }
  }

 private:
  /// A WQE that has no CQE of its own must have succeeded.
  void pass_unsignalled_before(std::size_t index) {
    for (; completed_ < index; ++completed_) {
      insist(succeeded_ == completed_, "after an error, every request is flushed");
      insist(!steps_[completed_].request.flags.has(SendFlag::kSignalled), "signalled work has a completion");
      check_success(steps_[succeeded_++]);
    }
  }

  void check_success(const Step& step) const {
    insist(!brings_data(step.request.opcode) || setup_.from.gather(step.local, step.data.size()) == step.data,
           "a read or atomic returns what the model holds");
    insist(step.request.opcode != SendOpcode::kReadWithInvalidate ||
               !setup_.from.is_valid(step.local[0].key, step.local[0].address),
           "a read that invalidates leaves its key free");
  }

  FlowSetup setup_;
  SeededRandom& rng_;
  std::uint32_t receive_eagerness_;
  std::vector<Step> steps_;
  std::vector<std::uint32_t> receiving_steps_;

  std::size_t posted_ = 0;
  std::size_t completed_ = 0;
  std::size_t succeeded_ = 0;
  std::size_t receives_posted_ = 0;
  std::size_t receives_completed_ = 0;
  std::size_t receives_succeeded_ = 0;
};

}  // namespace

std::unique_ptr<Flow> make_reliable_flow(const FlowSetup& setup) {
  return std::make_unique<ReliableFlow>(setup);
}

}  // namespace rocemu::test
