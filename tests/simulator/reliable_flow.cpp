// The model of RC: work takes effect once and in order, on plain memory.
#include <cstring>

#include "emulator/abi/qp.hpp"
#include "tests/simulator/flow.hpp"

namespace rocemu::test {
namespace {

using abi::SendFlag;
using abi::SendOpcode;
using abi::Status;
using Data = std::vector<std::byte>;

/// The stretch of the receiver's memory that writes, reads and atomics share.
constexpr std::uint32_t kTargetSize = 48 << 10;

struct Step {
  abi::SendRequest request;
  std::vector<abi::Segment> local;
  /// What a send or write carries, or what a read or atomic must return.
  Data data;
  /// What the step leaves at its remote address.
  Data stored;
  /// The receive that it takes, if it takes one.
  std::optional<std::vector<abi::Segment>> receive;

  bool is_send() const {
    return request.opcode == SendOpcode::kSend || request.opcode == SendOpcode::kSendWithImmediate;
  }
  bool has_immediate() const {
    return request.opcode == SendOpcode::kSendWithImmediate ||
           request.opcode == SendOpcode::kWriteWithImmediate;
  }
};

void scatter(Bytes data, std::span<const abi::Segment> segments, MutableBytes memory) {
  wire::Reader in{data};
  for (const abi::Segment& segment : segments) {
    copy_bytes(in.take(std::min<std::size_t>(segment.length, in.rest().size())),
               memory.subspan(segment.address));
  }
}

class ReliableFlow final : public Flow {
 public:
  explicit ReliableFlow(const FlowSetup& setup)
      : setup_{setup},
        dice_{setup.dice},
        target_{setup.to.allocate(kTargetSize)},
        receive_eagerness_{dice_.one_of({40U, 90U, 100U, 100U})} {
    const Bytes initial = setup.to.host.memory.at(target_);
    model_.assign(initial.begin(), initial.end());
    for (std::uint32_t left = dice_.between(0, Endpoint::kQueueDepth - 1); left > 0; --left) plan_step();
    if (!steps_.empty()) steps_.back().request.flags.set(SendFlag::kSignalled);
  }

  void act(bool /*healed*/) override {
    for (; posted_ < steps_.size() && dice_.percent(70); ++posted_) {
      const Step& step = steps_[posted_];
      const bool is_inline = step.request.flags.has(SendFlag::kInline);
      setup_.from.host.post_send(setup_.from.qp, step.request,
                                 is_inline ? Bytes{step.data} : std::as_bytes(std::span{step.local}));
    }
    for (; receives_posted_ < receiving_steps_.size() && dice_.percent(receive_eagerness_);
         ++receives_posted_) {
      const std::uint32_t index = receiving_steps_[receives_posted_];
      setup_.to.qp.receives.post(index, steps_[index].receive.value());
      if (setup_.to.has_failed()) setup_.to.host.context.ring_doorbell(setup_.to.qp.qpn);
    }
  }

  void on_send_completion(const abi::Completion& completion) override {
    insist(completion.tag >= completed_ && completion.tag < posted_, "sends complete once, and in order");
    insist(succeeded_ == completed_ || completion.status == Status::kFlushed,
           "after an error, nothing but flushes follows");
    pass_unsignalled_before(completion.tag);
    const Step& step = steps_[completed_++];
    if (completion.status != Status::kSuccess) return;
    insist(step.request.flags.has(SendFlag::kSignalled), "unsignalled work that succeeds has no completion");
    insist(completion.byte_length == step.data.size(), "a completion has the message's length");
    check_success(steps_[succeeded_++]);
  }

  void on_receive_completion(const abi::Completion& completion) override {
    insist(receives_completed_ < receives_posted_ && completion.tag == receiving_steps_[receives_completed_],
           "receives complete once, and in order");
    const bool failed_before = receives_succeeded_ < receives_completed_++;
    insist(!failed_before || completion.status == Status::kFlushed,
           "after an error, every receive is flushed");
    if (completion.status != Status::kSuccess) return;
    ++receives_succeeded_;

    const Step& step = steps_[completion.tag];
    insist(completion.byte_length == step.data.size(), "a receive has the message's length");
    insist(completion.flags.has(abi::CompletionFlag::kImmediate) == step.has_immediate() &&
               (!step.has_immediate() || completion.immediate == step.request.immediate),
           "a receive has the message's immediate");
    insist(!step.is_send() || setup_.to.gather(step.receive.value(), step.data.size()) == step.data,
           "a receive holds the message when it completes");
  }

  bool is_finished() const override {
    return completed_ == steps_.size() && receives_completed_ == receiving_steps_.size();
  }

  void settle(MutableBytes sender_memory, MutableBytes receiver_memory) override {
    pass_unsignalled_before(posted_);
    insist(receives_completed_ == receives_posted_, "all posted receives complete");
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      const bool succeeded = index < succeeded_;
      // Work that did not succeed may have done any part of what it would have, but nothing else.
      const auto apply = [&](Bytes data, std::span<const abi::Segment> place, MutableBytes expected,
                             const Endpoint& end) {
        if (succeeded) return scatter(data, place, expected);
        wire::Reader in{data};
        for (const abi::Segment& segment : place) {
          const Bytes part = in.take(std::min<std::size_t>(segment.length, in.rest().size()));
          const Bytes actual = end.host.memory.at({segment.address, part.size()});
          for (std::size_t i = 0; i < part.size(); ++i) {
            if (actual[i] == part[i]) expected[segment.address + i] = part[i];
          }
        }
      };
      const abi::Segment remote{step.request.remote_address, static_cast<std::uint32_t>(step.stored.size())};
      apply(step.stored, {&remote, 1}, receiver_memory, setup_.to);
      if (step.is_send()) apply(step.data, step.receive.value(), receiver_memory, setup_.to);
      if (abi::is_fetch(step.request.opcode)) apply(step.data, step.local, sender_memory, setup_.from);
      if (succeeded && step.receive) {
        const auto position = std::ranges::find(receiving_steps_, index) - receiving_steps_.begin();
        insist(static_cast<std::size_t>(position) < receives_succeeded_,
               "a send that succeeded was received");
      }
    }
  }

 private:
  /// Work that has no completion of its own must have succeeded.
  void pass_unsignalled_before(std::size_t index) {
    for (; completed_ < index; ++completed_) {
      insist(succeeded_ == completed_, "after an error, every request is flushed");
      insist(!steps_[completed_].request.flags.has(SendFlag::kSignalled), "signalled work has a completion");
      check_success(steps_[succeeded_++]);
    }
  }

  void check_success(const Step& step) const {
    insist(
        !abi::is_fetch(step.request.opcode) || setup_.from.gather(step.local, step.data.size()) == step.data,
        "a read or atomic returns what the model holds");
  }

  void plan_step() {
    Step step{.request = {.opcode = static_cast<SendOpcode>(dice_.between(0, 6)),
                          .immediate = static_cast<std::uint32_t>(dice_.word()),
                          .rkey = setup_.to.region.key}};
    abi::SendRequest& request = step.request;
    const bool is_atomic = abi::is_fetch(request.opcode) && request.opcode != SendOpcode::kRead;
    const std::uint32_t length = is_atomic ? 8 : setup_.draw_length(std::min(budget_, kTargetSize));
    budget_ -= std::min(budget_, length);
    // Most work lands near the start, so that much of it overlaps.
    const std::uint32_t offset =
        is_atomic ? 8 * dice_.between(0, 3) : dice_.between(0, std::min(kTargetSize - length, 600U));
    request.remote_address = target_.address + offset;
    step.local = setup_.from.allocate_scattered(length, dice_);

    const MutableBytes modelled = MutableBytes{model_}.subspan(offset, length);
    step.data = abi::is_fetch(request.opcode) ? Data(modelled.begin(), modelled.end())
                                              : setup_.from.gather(step.local, length);
    if (is_atomic) plan_atomic(step);
    if (!abi::is_fetch(request.opcode) && !step.is_send()) step.stored = step.data;
    copy_bytes(step.stored, modelled);

    if (step.is_send() || step.has_immediate()) {
      step.receive =
          setup_.to.allocate_scattered(step.is_send() ? length + dice_.one_of({0U, 0U, 9U}) : 0, dice_);
      receiving_steps_.push_back(static_cast<std::uint32_t>(steps_.size()));
    }
    plan_flags(step, {offset, length});
    steps_.push_back(std::move(step));
  }

  void plan_atomic(Step& step) {
    std::uint64_t value = 0;
    std::memcpy(&value, step.data.data(), sizeof value);
    abi::SendRequest& request = step.request;
    request.compare_or_add = dice_.percent(50) ? value : dice_.word();
    request.swap = dice_.word();
    if (request.opcode == SendOpcode::kFetchAdd) {
      value += request.compare_or_add;
    } else if (value == request.compare_or_add) {
      value = request.swap;
    }
    const Bytes result = std::as_bytes(std::span{&value, 1});
    step.stored.assign(result.begin(), result.end());
  }

  void plan_flags(Step& step, Range touched) {
    abi::Flags<SendFlag>& flags = step.request.flags;
    flags.set(SendFlag::kSignalled, dice_.percent(60));
    flags.set(SendFlag::kSolicited, dice_.percent(20));
    flags.set(SendFlag::kInline, !abi::is_fetch(step.request.opcode) &&
                                     touched.length <= Host::kInlineBytes && dice_.percent(40));
    // Only a fence keeps later work from changing what an earlier read returns.
    const bool endangers_read = !step.stored.empty() && std::ranges::any_of(unfenced_reads_, [&](Range read) {
      return read.overlaps(touched);
    });
    flags.set(SendFlag::kFence, endangers_read || dice_.percent(5));
    if (flags.has(SendFlag::kFence)) unfenced_reads_.clear();
    if (step.request.opcode == SendOpcode::kRead) unfenced_reads_.push_back(touched);
  }

  FlowSetup setup_;
  Dice& dice_;
  Range target_;
  std::uint32_t receive_eagerness_;
  std::uint32_t budget_ = kMemoryBudget;
  Data model_;
  std::vector<Range> unfenced_reads_;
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
