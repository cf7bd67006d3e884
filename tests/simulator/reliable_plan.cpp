#include "tests/simulator/reliable_plan.hpp"

#include <cstring>

namespace rocemu::test {
namespace {

using abi::OperationKind;
using abi::SendFlag;
using abi::SendOpcode;

/// The stretch of the receiver's memory that writes, reads and atomics share.
constexpr std::uint32_t kTargetSize = 48 << 10;

/// This works a bit at a time, so that it shares no mistake with the engine's version.
std::uint64_t add_within_fields(std::uint64_t one, std::uint64_t other, std::uint64_t boundaries) {
  std::uint64_t sum = 0;
  std::uint64_t carry = 0;
  for (unsigned bit = 0; bit < 64; ++bit) {
    const std::uint64_t column = (one >> bit & 1U) + (other >> bit & 1U) + carry;
    sum |= (column & 1U) << bit;
    carry = (boundaries >> bit & 1U) != 0 ? 0 : column >> 1U;
  }
  return sum;
}

class Planner {
 public:
  explicit Planner(const FlowSetup& setup)
      : setup_{setup}, rng_{setup.rng}, target_{setup.to.allocate(kTargetSize)} {
    const Bytes initial = setup.to.host.memory.at(target_);
    model_.assign(initial.begin(), initial.end());
  }

  Step plan_step() {
    using enum SendOpcode;
    Step step{.request = {.opcode = rng_.percent(70) ? static_cast<SendOpcode>(rng_.between(0, 6))
                                                     : rng_.one_of({kBind, kSendWithInvalidate, kFlush,
                                                                    kAtomicWrite, kMaskedCompareSwap,
                                                                    kMaskedFetchAdd, kReadWithInvalidate}),
                          .immediate = static_cast<std::uint32_t>(rng_.word()),
                          .rkey = setup_.to.mr.key,
                          .remote_address = target_.address,
                          .remote_qpn = setup_.to.receiver.receives.xrc_number}};
    Range touched;
    if (step.request.opcode == kBind) {
      plan_mw_change(step.request);
    } else if (step.request.opcode == kFlush) {
      step.request.flush = {.length = rng_.between(0, kTargetSize),
                            .placement = wire::Feth::kGlobal,
                            .scope = rng_.one_of({wire::Feth::kRange, wire::Feth::kWholeRegion})};
    } else {
      touched = plan_transfer(step);
      plan_keys(step);
    }
    plan_flags(step, touched);
    return step;
  }

 private:
  /// A bind or an invalidation fails if it is done twice, or out of turn.
  void plan_mw_change(abi::SendWqeHeader& request) {
    is_bound_ = !is_bound_;
    if (!is_bound_) {
      request.opcode = SendOpcode::kLocalInvalidate;
      request.immediate = mw_key_;
      return;
    }
    request.rkey = mw_key_ ^= 1U;
    request.remote_address = setup_.from.memory.address;
    request.binding = {.length = 8, .mr_key = setup_.from.mr.key};
  }

  Range plan_transfer(Step& step) {
    abi::SendWqeHeader& request = step.request;
    const OperationKind kind = kind_of(request.opcode);
    const bool is_word = kind == OperationKind::kAtomic || kind == OperationKind::kAtomicWrite;
    const std::uint32_t length = is_word ? 8 : setup_.draw_length(std::min(budget_, kTargetSize));
    budget_ -= std::min(budget_, length);

    // Most WQEs aim near the start, so that many of them overlap.
    const std::uint32_t offset =
        is_word ? 8 * rng_.between(0, 3) : rng_.between(0, std::min(kTargetSize - length, 600U));
    request.remote_address += offset;
    if (request.opcode == SendOpcode::kReadWithInvalidate) {
      const Range buffer = setup_.from.allocate(length);
      step.local = {{buffer.address, length, setup_.from.add_key(buffer)}};
    } else {
      step.local = setup_.from.allocate_scattered(length, rng_);
    }
    const MutableBytes modelled = MutableBytes{model_}.subspan(offset, length);
    step.data = brings_data(request.opcode) ? Data(modelled.begin(), modelled.end())
                                            : setup_.from.gather(step.local, length);
    if (kind == OperationKind::kAtomic) plan_atomic(step);
    if (kind == OperationKind::kWrite || kind == OperationKind::kAtomicWrite) step.stored = step.data;
    copy_bytes(step.stored, modelled);

    if (takes_receive(request.opcode))
      step.receive =
          setup_.to.allocate_scattered(step.is_send() ? length + rng_.one_of({0U, 0U, 9U}) : 0, rng_);
    return {offset, length};
  }

  /// Some writes use a key that a later send invalidates, so their duplicates meet a key that is free.
  void plan_keys(Step& step) {
    const bool invalidates = step.request.opcode == SendOpcode::kSendWithInvalidate;
    if (!invalidates && (step.stored.empty() || rng_.percent(80))) return;
    if (!lent_key_) lent_key_ = setup_.to.add_key(target_);
    (invalidates ? step.request.immediate : step.request.rkey) = *lent_key_;
    if (invalidates) lent_key_.reset();
  }

  void plan_atomic(Step& step) {
    std::uint64_t value = 0;
    std::memcpy(&value, step.data.data(), sizeof value);
    abi::SendWqeHeader& request = step.request;
    const bool adds = traits_of(request.opcode).cqe_opcode == abi::CqeOpcode::kFetchAdd;
    const bool is_masked = request.opcode >= SendOpcode::kMaskedCompareSwap;
    const std::uint64_t plain_mask = adds ? 0 : ~std::uint64_t{};
    request.masks = {is_masked ? rng_.word() : plain_mask, is_masked ? rng_.word() : plain_mask};
    request.compare_or_add = rng_.percent(50) ? value ^ (rng_.word() & ~request.masks.compare) : rng_.word();
    request.swap = rng_.word();
    if (adds) {
      value = add_within_fields(value, request.compare_or_add, request.masks.swap_or_boundary);
    } else if ((value & request.masks.compare) == (request.compare_or_add & request.masks.compare)) {
      value ^= (value ^ request.swap) & request.masks.swap_or_boundary;
    }
    const Bytes result = std::as_bytes(std::span{&value, 1});
    step.stored.assign(result.begin(), result.end());
  }

  void plan_flags(Step& step, Range touched) {
    abi::Flags<SendFlag>& flags = step.request.flags;
    flags.set(SendFlag::kSignalled, rng_.percent(60));
    flags.set(SendFlag::kSolicited, rng_.percent(20));
    flags.set(SendFlag::kInline,
              !brings_data(step.request.opcode) && touched.length <= Host::kInlineBytes && rng_.percent(40));

    // Only a fence keeps a later WQE from changing what an earlier read returns.
    const bool endangers_read = !step.stored.empty() && std::ranges::any_of(unfenced_reads_, [&](Range read) {
      return read.overlaps(touched);
    });
    flags.set(SendFlag::kFence, endangers_read || rng_.percent(5));
    if (flags.has(SendFlag::kFence)) unfenced_reads_.clear();
    if (kind_of(step.request.opcode) == OperationKind::kRead) unfenced_reads_.push_back(touched);
  }

  const FlowSetup& setup_;
  SeededRandom& rng_;
  Range target_;
  std::uint32_t budget_ = Flow::kMemoryBudget;
  Data model_;
  std::vector<Range> unfenced_reads_;
  std::uint32_t mw_key_ = setup_.from.add_mw();
  bool is_bound_ = false;
  std::optional<std::uint32_t> lent_key_;
};

}  // namespace

std::vector<Step> plan_reliable_wqes(const FlowSetup& setup) {
  Planner planner{setup};
  std::vector<Step> steps(setup.rng.between(0, Endpoint::kQueueDepth - 1));
  for (Step& step : steps) step = planner.plan_step();
  if (!steps.empty()) steps.back().request.flags.set(SendFlag::kSignalled);
  return steps;
}

}  // namespace rocemu::test
