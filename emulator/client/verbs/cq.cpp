#include "emulator/client/verbs/cq.hpp"

#include <endian.h>

#include <memory>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/verbs/comp_channel.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/poll_backoff.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/srq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/wr_id_tables.hpp"

namespace rocemu::client::verbs {
namespace {

ibv_wc to_work_completion(const abi::Cqe& entry, std::uint64_t wr_id) {
  return {.wr_id = wr_id,
          .status = static_cast<ibv_wc_status>(entry.status),
          .opcode = static_cast<ibv_wc_opcode>(entry.opcode),
          .byte_len = entry.byte_length,
          .imm_data = entry.flags.has(abi::CqeFlag::kInvalidate) ? entry.immediate : htobe32(entry.immediate),
          .qp_num = entry.qpn,
          .src_qp = entry.source_qpn,
          .wc_flags = entry.flags.bits(),
          .sl = entry.service_level};
}

}  // namespace

std::unique_ptr<VerbsCq> VerbsCq::create(ibv_context* context, const ibv_cq_init_attr_ex& init) {
  if (init.comp_vector != 0)
    throw abi::ErrnoError{EINVAL, "comp_vector must be 0, since num_comp_vectors is 1"};
  UserContext& ucontext = ucontext_of(context);
  constexpr std::uint64_t kTimestamps =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  const bool has_parent_domain = (init.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0;
  const abi::CreateCq request{
      .depth = init.cqe,
      .channel = handle_if_given<VerbsCompChannel>(ucontext, init.channel, "channel"),
      .parent_domain =
          has_parent_domain
              ? handle_in<VerbsPd>(ucontext, &VerbsPd::in_this_process(init.parent_domain), "parent_domain")
              : abi::Handle::kNone,
      .has_timestamps = (init.wc_flags & kTimestamps) != 0 ? 1U : 0U};
  const auto created = ucontext.call(request);
  const ibv_cq_ex visible{.context = context,
                          .channel = init.channel,
                          .cq_context = init.cq_context,
                          .handle = raw(created.handle),
                          .cqe = static_cast<int>(created.depth)};
  return adopt<VerbsCq>(ucontext, created.handle, {request.channel, request.parent_domain}, [&] {
    return std::make_unique<VerbsCq>(visible, ucontext.ring_memory(created.ring));
  });
}

VerbsCq::VerbsCq(const ibv_cq_ex& visible, std::byte* memory)
    : ibv_cq_ex{visible},
      ucontext{ucontext_of(context)},
      id{visible.handle},
      ring_{memory, abi::cq_ring_shape(static_cast<std::uint32_t>(visible.cqe))} {
  if (run_settings().has(abi::RunOption::kPerturb)) perturbation_ = std::make_unique<check::CqPerturbation>();
  ucontext.add(*this);
  ucontext.event_sources().add(id, this);
  if (auto* events = static_cast<VerbsCompChannel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.insert(this);
    ++events->refcnt;
  }
}

VerbsCq::~VerbsCq() {
  ucontext.remove(*this);
  ucontext.event_sources().forget(id);
  if (auto* events = static_cast<VerbsCompChannel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.erase(this);
    --events->refcnt;
  }
}

int VerbsCq::poll(std::span<ibv_wc> completions, abi::Cqe* last) {
  // This is read before the ring. If the daemon is gone, every CQE that it wrote is then in the ring already.
  const bool is_lost = ucontext.is_lost();
  PollBackoff& backoff = PollBackoff::of_this_thread();
  const std::uint32_t updates = backoff.updates_in(ucontext.poll_wait());
  std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock) lock = lock_in_turn();
  const std::size_t count = is_flushing_ ? 0 : take(completions, last);
  if (count > 0) return static_cast<int>(count);
  if (is_lost) return flush(completions);
  lock.unlock();

  if (check::Checker* checker = check::Checker::get()) checker->note_wait(/*blocks=*/false);
  ucontext.check_daemon();
  if (!backoff.note_empty(this, ucontext.poll_wait(), updates)) return 0;

  // The thread may have been away for milliseconds, so "empty" would be old news. libfabric reads its CM
  // events next, and would destroy a disconnected QP together with the CQEs that have arrived meanwhile.
  lock = lock_in_turn();
  return is_flushing_ ? 0 : static_cast<int>(take(completions, last));
}

// A resize holds the lock while the daemon answers. A thread that resizes again at once would take it back
// before a waiting poller had woken up, and the poller would starve. So a waiter holds the next turn.
std::unique_lock<std::mutex> VerbsCq::lock_in_turn() {
  const std::scoped_lock turn{next_turn_};
  return std::unique_lock{mutex_};
}

std::size_t VerbsCq::take(std::span<ibv_wc> completions, abi::Cqe* last) {
  std::uint32_t available = ring_.header().produced.load(std::memory_order_acquire) - consumed_;
  if (perturbation_ && !ucontext.is_lost()) available = perturbation_->admit(ring_, consumed_, available);
  const std::span<ibv_wc> taken = completions.first(std::min<std::size_t>(available, completions.size()));
  for (ibv_wc& out : taken) {
    const abi::Cqe entry = ring_.load(consumed_++);
    out = to_work_completion(entry, retire(entry));
    if (last != nullptr) *last = entry;
  }
  if (taken.empty()) return 0;
  ring_.header().consumed.store(consumed_, std::memory_order_release);
  PollBackoff::of_this_thread().note_completions();
  return taken.size();
}

std::uint64_t VerbsCq::retire(const abi::Cqe& entry) {
  if (check::Checker* checker = check::Checker::get()) checker->note_completion(queue_of(entry), entry);
  if (entry.xrc_srq != 0) return xrc_srqs_.at(entry.xrc_srq)->rq.wr_ids.retire(entry.tag);
  if (last_qp_ == nullptr || last_qp_->qp_base.qp_num != entry.qpn) last_qp_ = qps_.at(entry.qpn);
  return last_qp_->retire(entry);
}

const void* VerbsCq::queue_of(const abi::Cqe& entry) const {
  if (entry.xrc_srq != 0) return &xrc_srqs_.at(entry.xrc_srq)->rq;
  const VerbsQp& qp = *qps_.at(entry.qpn);
  if (!entry.is_receive()) return &qp.sq;
  if (qp.srq() != nullptr) return &qp.srq()->rq;
  return &qp.rq;
}

std::uint32_t VerbsCq::count_unpolled(const void* queue) {
  const std::scoped_lock lock{mutex_};
  const std::uint32_t produced = ring_.header().produced.load(std::memory_order_acquire);
  if (queue == nullptr) return produced - consumed_;
  std::uint32_t count = 0;
  for (std::uint32_t index = consumed_; index != produced; ++index)
    count += queue_of(ring_.load(index)) == queue ? 1U : 0U;
  return count;
}

std::uint64_t VerbsCq::count_wqes_served() {
  const std::scoped_lock lock{mutex_};
  std::uint64_t count = own_wqes_of_qps_;
  for (const auto& [srq, qps] : qps_per_srq_) count += srq->size.depth;
  for (const auto& [number, srq] : xrc_srqs_) count += srq->size.depth;
  return count;
}

std::uint64_t VerbsCq::own_wqes_of(const VerbsQp& qp) const {
  return std::uint64_t{is(qp.qp_base.send_cq) ? qp.capacity.send.depth : 0} +
         (is(qp.qp_base.recv_cq) ? qp.capacity.receive.depth : 0);
}

abi::Arming VerbsCq::arming() {
  const std::scoped_lock lock{mutex_};
  return ring_.header().arm.load().arming;
}

int VerbsCq::flush(std::span<ibv_wc> completions) {
  is_flushing_ |= !completions.empty();
  std::size_t count = 0;
  bool waits_on_srq = !xrc_srqs_.empty();
  for (const auto& [qpn, qp] : qps_) {
    const auto flush_from = [&, number = qpn](OrderedWrIdTable& wr_ids, ibv_wc_opcode opcode) {
      while (count < completions.size() && !wr_ids.empty()) {
        completions[count++] = {.wr_id = wr_ids.retire_oldest(),
                                .status = IBV_WC_WR_FLUSH_ERR,
                                .opcode = opcode,
                                .qp_num = number};
      }
    };
    if (is(qp->qp_base.send_cq)) flush_from(qp->sq.wr_ids, IBV_WC_SEND);
    if (is(qp->qp_base.recv_cq)) flush_from(qp->rq.wr_ids, IBV_WC_RECV);
    waits_on_srq |= is(qp->qp_base.recv_cq) && qp->srq() != nullptr;
  }
  // Shared receives belong to no QP and are never flushed, so nothing else would end the wait for one.
  if (count == 0 && waits_on_srq) {
    const abi::ErrnoError cause = ucontext.cause_of_loss();
    return -fail_call("ibv_poll_cq", cause.error(), cause.what());
  }
  return static_cast<int>(count);
}

void VerbsCq::arm(bool solicited_only) {
  const std::scoped_lock lock{mutex_};
  std::atomic<abi::ArmRequest>& arm = ring_.header().arm;
  const abi::Arming wanted = solicited_only ? abi::Arming::kSolicitedOnly : abi::Arming::kEveryCompletion;
  // A pending arm request is only ever widened, and keeps its start, since the daemon may be about to serve
  // it.
  if (const abi::ArmRequest standing = arm.load(); standing.arming < wanted) {
    const bool is_new = standing.arming == abi::Arming::kDisarmed;
    arm.store({.arming = wanted, .from = is_new ? ring_.header().produced.load() : standing.from});
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void VerbsCq::resize(std::uint32_t depth) {
  if (ucontext.is_inherited()) throw abi::ErrnoError{EIO, UserContext::kInheritedReason};
  // The result depends on how many CQEs there are, and hardware would have written them by now.
  if (check::Checker* checker = check::Checker::get()) checker->release_all_sends();
  const std::unique_lock lock = lock_in_turn();
  ucontext.resize<abi::ResizeCq>(id, depth, [&](std::byte* memory, std::uint32_t granted) {
    ring_ = {memory, abi::cq_ring_shape(granted)};
    cqe = static_cast<int>(granted);
  });
}

bool VerbsCq::fire_if_armed() {
  const std::scoped_lock lock{mutex_};
  const auto has_work = [&](const auto& user) {
    const VerbsQp& qp = *user.second;
    return (is(qp.qp_base.send_cq) && !qp.sq.wr_ids.empty()) ||
           (is(qp.qp_base.recv_cq) && !qp.rq.wr_ids.empty());
  };
  return std::ranges::any_of(qps_, has_work) &&
         ring_.header().arm.exchange({}).arming != abi::Arming::kDisarmed;
}

void VerbsCq::attach(VerbsQp& qp) {
  const std::scoped_lock lock{mutex_};
  qps_[qp.qp_base.qp_num] = &qp;
  own_wqes_of_qps_ += own_wqes_of(qp);
  if (is(qp.qp_base.recv_cq) && qp.srq() != nullptr) ++qps_per_srq_[qp.srq()];
}

void VerbsCq::detach(VerbsQp& qp) {
  const std::scoped_lock lock{mutex_};
  qps_.erase(qp.qp_base.qp_num);
  own_wqes_of_qps_ -= own_wqes_of(qp);
  if (is(qp.qp_base.recv_cq) && qp.srq() != nullptr && --qps_per_srq_[qp.srq()] == 0)
    qps_per_srq_.erase(qp.srq());
  last_qp_ = nullptr;
}

void VerbsCq::prepare_to_destroy() {
  {
    const std::scoped_lock lock{mutex_};
    throw_if_in_use(!qps_.empty() || !xrc_srqs_.empty());
  }
  ucontext.event_sources().remove(id, "ibv_destroy_cq");
  ucontext.remove(*this);
  // A thread that waits on the channel may look at its CQs' rings, and this one's is about to be freed.
  if (auto* events = static_cast<VerbsCompChannel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.erase(this);
  }
}

// CQEs that are produced and not yet consumed belong to the client, which may rearrange them. Those that are
// kept close up towards the newest.
template <typename Predicate>
void VerbsCq::remove_if(Predicate is_removed) {
  std::uint32_t kept_from = ring_.header().produced.load(std::memory_order_acquire);
  for (std::uint32_t index = kept_from; index != consumed_;) {
    const abi::Cqe entry = ring_.load(--index);
    if (!is_removed(entry)) ring_.store(--kept_from, entry);
  }
  consumed_ = kept_from;
  ring_.header().consumed.store(consumed_, std::memory_order_release);
}

void VerbsCq::purge(const VerbsQp& qp) {
  const std::scoped_lock lock{mutex_};
  remove_if([&](const abi::Cqe& entry) {
    if (entry.qpn != qp.qp_base.qp_num || entry.xrc_srq != 0) return false;
    if (entry.is_receive() && qp.srq() != nullptr)
      retire({.tag = entry.tag, .qpn = entry.qpn, .status = abi::WcStatus::kFlushed, .opcode = entry.opcode});
    return true;
  });
}

void VerbsCq::attach(VerbsSrq& srq) {
  const std::scoped_lock lock{mutex_};
  xrc_srqs_[srq.xrc_number] = &srq;
}

void VerbsCq::detach(VerbsSrq& srq) {
  const std::scoped_lock lock{mutex_};
  remove_if([&](const abi::Cqe& entry) { return entry.xrc_srq == srq.xrc_number; });
  xrc_srqs_.erase(srq.xrc_number);
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* attributes) {
  return errno_from(Verb{"ibv_modify_cq", cq}, [&] {
    if (attributes->attr_mask != IBV_CQ_ATTR_MODERATE)
      throw abi::ErrnoError{EINVAL, "attr_mask must be IBV_CQ_ATTR_MODERATE"};
    const VerbsCq& ours = validated<VerbsCq>(cq, "cq");
    ours.ucontext.call(abi::ModerateCq{
        .cq = ours.id,
        .moderation = {.count = attributes->moderate.cq_count, .period_us = attributes->moderate.cq_period}});
  });
}

int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
  if (const int refusal = Verb{"ibv_poll_cq", cq}.refusal()) return -refusal;
  if (VerbsCq::of(cq).ucontext.is_inherited())
    return -fail_call("ibv_poll_cq", EIO, UserContext::kInheritedReason);
  if (count < 0) return -fail_call("ibv_poll_cq", EINVAL, "num_entries is negative");
  return VerbsCq::of(cq).poll({completions, static_cast<std::size_t>(count)});
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  if (const int refusal = Verb{"ibv_req_notify_cq", cq}.refusal()) return refusal;
  if (VerbsCq::of(cq).ucontext.is_inherited())
    return fail_call("ibv_req_notify_cq", EIO, UserContext::kInheritedReason);
  VerbsCq::of(cq).arm(solicited_only != 0);
  return 0;
}

}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  return ibv_cq_ex_to_cq(object_from(Verb{__func__, context}, [&] {
    return VerbsCq::create(context, {.cqe = static_cast<std::uint32_t>(std::max(cqe, 0)),
                                     .cq_context = cq_context,
                                     .channel = channel,
                                     .comp_vector = static_cast<std::uint32_t>(comp_vector)});
  }));
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return errno_from(Verb{__func__, cq}, [&] {
    validated<VerbsCq>(cq, "cq").resize(static_cast<std::uint32_t>(std::max(cqe, 0)));
  });
}

int ibv_destroy_cq(ibv_cq* cq) { return destroy_object<VerbsCq>(__func__, cq); }
