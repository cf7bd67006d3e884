#include <endian.h>

#include <memory>

#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/os/yield_backoff.hpp"

namespace rocemu::verbs {
namespace {

ibv_wc to_work_completion(const abi::Cqe& completion, std::uint64_t wr_id) {
  return {.wr_id = wr_id,
          .status = static_cast<ibv_wc_status>(completion.status),
          .opcode = static_cast<ibv_wc_opcode>(completion.opcode),
          .byte_len = completion.byte_length,
          .imm_data = completion.flags.has(abi::CqeFlag::kInvalidate) ? completion.immediate
                                                                      : htobe32(completion.immediate),
          .qp_num = completion.qpn,
          .src_qp = completion.source_qpn,
          .wc_flags = completion.flags.bits(),
          .sl = completion.service_level};
}

}  // namespace

std::unique_ptr<Cq> Cq::create(ibv_context* context, const ibv_cq_init_attr_ex& init) {
  if (init.comp_vector != 0)
    throw abi::ErrnoError{EINVAL, "comp_vector must be 0, since num_comp_vectors is 1"};
  Context& device = Context::of(context);
  constexpr std::uint64_t kTimestamps =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  const bool has_domain = (init.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
  const abi::CreateCq request{
      .depth = init.cqe,
      .channel = handle_if_given<Channel>(device, init.channel, "channel"),
      .parent_domain = has_domain
                           ? handle_in<Pd>(device, &Pd::in_this_process(init.parent_domain), "parent_domain")
                           : abi::Handle::kNone,
      .has_timestamps = (init.wc_flags & kTimestamps) != 0 ? 1U : 0U};
  const auto created = device.call(request);
  const ibv_cq_ex visible{.context = context,
                          .channel = init.channel,
                          .cq_context = init.cq_context,
                          .handle = raw(created.handle),
                          .cqe = static_cast<int>(created.depth)};
  return adopt<Cq>(device, created.handle, {request.channel, request.parent_domain},
                   [&] { return std::make_unique<Cq>(visible, device.ring_memory(created.ring)); });
}

Cq::Cq(const ibv_cq_ex& visible, std::byte* memory)
    : ibv_cq_ex{visible},
      home{Context::of(context)},
      id{visible.handle},
      ring_{memory, abi::cq_ring_shape(static_cast<std::uint32_t>(visible.cqe))} {
  home.add(*this);
  home.event_sources().add(id, this);
  if (auto* events = static_cast<Channel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.insert(this);
    ++events->refcnt;
  }
}

Cq::~Cq() {
  home.remove(*this);
  home.event_sources().forget(id);
  if (auto* events = static_cast<Channel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.erase(this);
    --events->refcnt;
  }
}

int Cq::poll(std::span<ibv_wc> completions, std::uint64_t* timestamp) {
  // Read first: if the daemon is gone, everything that it ever wrote is in the ring by now.
  const bool is_lost = home.is_lost();
  std::unique_lock lock{mutex_};
  const std::size_t count = is_flushing_ ? 0 : take(completions, timestamp);
  const bool is_spinning = std::exchange(was_empty_, count == 0);
  if (count > 0) return static_cast<int>(count);
  if (is_lost) return flush(completions);
  lock.unlock();

  home.check_daemon();
  // The engine or the peer may need this core. A single empty poll only ends a batch, and stays cheap.
  static thread_local os::YieldBackoff backoff;
  if (is_spinning) backoff.give_way();
  return 0;
}

std::size_t Cq::take(std::span<ibv_wc> completions, std::uint64_t* timestamp) {
  const std::uint32_t available = ring_.header().produced.load(std::memory_order_acquire) - consumed_;
  const std::span<ibv_wc> taken = completions.first(std::min<std::size_t>(available, completions.size()));
  for (ibv_wc& out : taken) {
    const abi::Cqe completion = ring_.load(consumed_++);
    out = to_work_completion(completion, settle(completion));
    if (timestamp != nullptr) *timestamp = completion.timestamp;
  }
  if (!taken.empty()) ring_.header().consumed.store(consumed_, std::memory_order_release);
  return taken.size();
}

std::uint64_t Cq::settle(const abi::Cqe& completion) {
  if (completion.xrc_srq != 0)
    return xrc_srqs_.at(completion.xrc_srq)->receives.wr_ids.settle(completion.tag);
  if (last_user_ == nullptr || last_user_->qp_base.qp_num != completion.qpn)
    last_user_ = users_.at(completion.qpn);
  return last_user_->settle(completion);
}

const void* Cq::queue_of(const abi::Cqe& completion) const {
  if (completion.xrc_srq != 0) return &xrc_srqs_.at(completion.xrc_srq)->receives;
  const Qp& qp = *users_.at(completion.qpn);
  if (!completion.is_receive()) return &qp.sends;
  if (qp.shared_receives() != nullptr) return &qp.shared_receives()->receives;
  return &qp.receives;
}

std::uint32_t Cq::count_unpolled(const void* queue) {
  const std::scoped_lock lock{mutex_};
  const std::uint32_t produced = ring_.header().produced.load(std::memory_order_acquire);
  if (queue == nullptr) return produced - consumed_;
  std::uint32_t count = 0;
  for (std::uint32_t index = consumed_; index != produced; ++index)
    count += queue_of(ring_.load(index)) == queue ? 1U : 0U;
  return count;
}

abi::Arming Cq::arming() {
  const std::scoped_lock lock{mutex_};
  return ring_.header().arm.load().arming;
}

int Cq::flush(std::span<ibv_wc> completions) {
  is_flushing_ |= !completions.empty();
  std::size_t count = 0;
  bool waits_on_srq = !xrc_srqs_.empty();
  for (const auto& [qpn, qp] : users_) {
    const auto flush_from = [&, number = qpn](OrderedWrIdTable& wr_ids, ibv_wc_opcode opcode) {
      while (count < completions.size() && !wr_ids.empty()) {
        completions[count++] = {.wr_id = wr_ids.settle_oldest(),
                                .status = IBV_WC_WR_FLUSH_ERR,
                                .opcode = opcode,
                                .qp_num = number};
      }
    };
    if (is(qp->qp_base.send_cq)) flush_from(qp->sends.wr_ids, IBV_WC_SEND);
    if (is(qp->qp_base.recv_cq)) flush_from(qp->receives.wr_ids, IBV_WC_RECV);
    waits_on_srq |= is(qp->qp_base.recv_cq) && qp->shared_receives() != nullptr;
  }
  // Shared receives belong to no QP and are never flushed, so nothing else would end the wait for one.
  if (count == 0 && waits_on_srq) {
    const abi::ErrnoError cause = home.cause_of_loss();
    return -refuse("ibv_poll_cq", cause.error(), cause.what());
  }
  return static_cast<int>(count);
}

void Cq::arm(bool solicited_only) {
  const std::scoped_lock lock{mutex_};
  std::atomic<abi::ArmRequest>& arm = ring_.header().arm;
  const abi::Arming wanted = solicited_only ? abi::Arming::kSolicitedOnly : abi::Arming::kEveryCompletion;
  // A request that stands is only ever widened, and keeps its start: the daemon may be about to serve it.
  if (const abi::ArmRequest standing = arm.load(); standing.arming < wanted) {
    const bool is_new = standing.arming == abi::Arming::kDisarmed;
    arm.store({.arming = wanted, .from = is_new ? ring_.header().produced.load() : standing.from});
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Cq::resize(std::uint32_t depth) {
  if (home.is_inherited()) throw abi::ErrnoError{EIO, Context::kInheritedReason};
  const std::scoped_lock lock{mutex_};
  home.resize<abi::ResizeCq>(id, depth, [&](std::byte* memory, std::uint32_t granted) {
    ring_ = {memory, abi::cq_ring_shape(granted)};
    cqe = static_cast<int>(granted);
  });
}

bool Cq::fire_if_armed() {
  const std::scoped_lock lock{mutex_};
  const auto has_work = [&](const auto& user) {
    const Qp& qp = *user.second;
    return (is(qp.qp_base.send_cq) && !qp.sends.wr_ids.empty()) ||
           (is(qp.qp_base.recv_cq) && !qp.receives.wr_ids.empty());
  };
  return std::ranges::any_of(users_, has_work) &&
         ring_.header().arm.exchange({}).arming != abi::Arming::kDisarmed;
}

void Cq::attach(Qp& qp) {
  const std::scoped_lock lock{mutex_};
  users_[qp.qp_base.qp_num] = &qp;
}

void Cq::detach(Qp& qp) {
  const std::scoped_lock lock{mutex_};
  users_.erase(qp.qp_base.qp_num);
  last_user_ = nullptr;
}

void Cq::prepare_to_destroy() {
  {
    const std::scoped_lock lock{mutex_};
    refuse_if_in_use(!users_.empty() || !xrc_srqs_.empty());
  }
  home.event_sources().remove(id, "ibv_destroy_cq");
  home.remove(*this);
  // A thread that waits on the channel may look at its CQs' rings, and this one's is about to be freed.
  if (auto* events = static_cast<Channel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.erase(this);
  }
}

// Entries that are produced and not consumed are ours to rearrange. The others close up towards the newest.
template <typename Predicate>
void Cq::remove_if(Predicate is_removed) {
  std::uint32_t kept_from = ring_.header().produced.load(std::memory_order_acquire);
  for (std::uint32_t index = kept_from; index != consumed_;) {
    const abi::Cqe completion = ring_.load(--index);
    if (!is_removed(completion)) ring_.store(--kept_from, completion);
  }
  consumed_ = kept_from;
  ring_.header().consumed.store(consumed_, std::memory_order_release);
}

void Cq::purge(const Qp& qp) {
  const std::scoped_lock lock{mutex_};
  remove_if([&](const abi::Cqe& completion) {
    if (completion.qpn != qp.qp_base.qp_num || completion.xrc_srq != 0) return false;
    if (completion.is_receive() && qp.shared_receives() != nullptr)
      qp.shared_receives()->receives.wr_ids.settle(completion.tag);
    return true;
  });
}

void Cq::attach(Srq& srq) {
  const std::scoped_lock lock{mutex_};
  xrc_srqs_[srq.xrc_number] = &srq;
}

void Cq::detach(Srq& srq) {
  const std::scoped_lock lock{mutex_};
  remove_if([&](const abi::Cqe& completion) { return completion.xrc_srq == srq.xrc_number; });
  xrc_srqs_.erase(srq.xrc_number);
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* attributes) {
  return status_of("ibv_modify_cq", [&] {
    if (attributes->attr_mask != IBV_CQ_ATTR_MODERATE)
      throw abi::ErrnoError{EINVAL, "attr_mask must be IBV_CQ_ATTR_MODERATE"};
    const Cq& ours = live<Cq>(cq, "cq");
    ours.home.call(abi::ModerateCq{
        .cq = ours.id,
        .moderation = {.count = attributes->moderate.cq_count, .period_us = attributes->moderate.cq_period}});
  });
}

int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
  if (Cq::of(cq).home.is_inherited()) return -refuse("ibv_poll_cq", EIO, Context::kInheritedReason);
  if (count < 0) return -refuse("ibv_poll_cq", EINVAL, "num_entries is negative");
  return Cq::of(cq).poll({completions, static_cast<std::size_t>(count)});
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  if (Cq::of(cq).home.is_inherited()) return refuse("ibv_req_notify_cq", EIO, Context::kInheritedReason);
  Cq::of(cq).arm(solicited_only != 0);
  return 0;
}

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  return ibv_cq_ex_to_cq(object_from(__func__, [&] {
    return Cq::create(context, {.cqe = static_cast<std::uint32_t>(std::max(cqe, 0)),
                                .cq_context = cq_context,
                                .channel = channel,
                                .comp_vector = static_cast<std::uint32_t>(comp_vector)});
  }));
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return status_of(__func__,
                   [&] { live<Cq>(cq, "cq").resize(static_cast<std::uint32_t>(std::max(cqe, 0))); });
}

int ibv_destroy_cq(ibv_cq* cq) { return destroy_object<Cq>(__func__, cq); }
