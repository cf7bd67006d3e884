#include <endian.h>
#include <sched.h>

#include <memory>

#include "emulator/verbs/operations.hpp"
#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

ibv_wc to_verbs(const abi::Completion& completion, std::uint64_t wr_id) {
  return {.wr_id = wr_id,
          .status = static_cast<ibv_wc_status>(completion.status),
          .opcode = static_cast<ibv_wc_opcode>(completion.opcode),
          .byte_len = completion.byte_length,
          .imm_data = htobe32(completion.immediate),
          .qp_num = completion.qpn,
          .src_qp = completion.source_qpn,
          .wc_flags = completion.flags.bits(),
          .sl = completion.service_level};
}

}  // namespace

Cq::Cq(const ibv_cq& visible, std::byte* memory)
    : ibv_cq{visible},
      home{Context::of(context)},
      id{visible.handle},
      ring_{memory, abi::completion_ring_shape(static_cast<std::uint32_t>(visible.cqe))} {
  home.event_sources().add(id, static_cast<ibv_cq*>(this));
  if (auto* events = static_cast<Channel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.insert(this);
    ++events->refcnt;
  }
}

Cq::~Cq() {
  if (auto* events = static_cast<Channel*>(channel)) {
    const std::scoped_lock lock{events->mutex};
    events->cqs.erase(this);
    --events->refcnt;
  }
}

int Cq::poll(std::span<ibv_wc> completions) {
  // Read first: if the daemon is gone, everything that it ever wrote is in the ring by now.
  const bool is_lost = home.is_lost();
  std::unique_lock lock{mutex_};
  const std::size_t count = take(completions);
  const bool is_spinning = std::exchange(was_empty_, count == 0);
  if (count > 0) return static_cast<int>(count);
  if (is_lost) return flush(completions);
  lock.unlock();

  home.check_daemon();
  // The engine or the peer may need this core. A single empty poll only ends a batch, and stays cheap.
  if (is_spinning) sched_yield();
  return 0;
}

std::size_t Cq::take(std::span<ibv_wc> completions) {
  const std::uint32_t available = ring_.header().produced.load(std::memory_order_acquire) - consumed_;
  const std::span<ibv_wc> taken = completions.first(std::min<std::size_t>(available, completions.size()));
  for (ibv_wc& out : taken) {
    const abi::Completion completion = ring_.load(consumed_++);
    if (last_user_ == nullptr || last_user_->qp_num != completion.qpn) last_user_ = users_.at(completion.qpn);
    out = to_verbs(completion, last_user_->settle(completion));
  }
  if (!taken.empty()) ring_.header().consumed.store(consumed_, std::memory_order_release);
  return taken.size();
}

int Cq::flush(std::span<ibv_wc> completions) {
  std::size_t count = 0;
  bool waits_on_srq = false;
  for (const auto& [qpn, qp] : users_) {
    const auto flush_from = [&, number = qpn](OrderedLedger& ledger, ibv_wc_opcode opcode) {
      while (count < completions.size() && !ledger.empty()) {
        completions[count++] = {.wr_id = ledger.settle_oldest(),
                                .status = IBV_WC_WR_FLUSH_ERR,
                                .opcode = opcode,
                                .qp_num = number};
      }
    };
    if (qp->send_cq == this) flush_from(qp->sends.ledger, IBV_WC_SEND);
    if (qp->recv_cq == this) flush_from(qp->receives.ledger, IBV_WC_RECV);
    waits_on_srq |= qp->recv_cq == this && qp->srq != nullptr;
  }
  // Shared receives belong to no QP and are never flushed, so nothing else would end the wait for one.
  if (count == 0 && waits_on_srq) return -refuse("ibv_poll_cq", EIO, "the daemon is gone");
  return static_cast<int>(count);
}

void Cq::arm(bool solicited_only) {
  std::atomic<abi::ArmRequest>& arm = ring_.header().arm;
  const abi::Arming wanted = solicited_only ? abi::Arming::kSolicitedOnly : abi::Arming::kEveryCompletion;
  // A request that stands is only ever widened, and keeps its start: the daemon may be about to serve it.
  if (const abi::ArmRequest standing = arm.load(); standing.arming < wanted) {
    const bool is_new = standing.arming == abi::Arming::kDisarmed;
    arm.store({.arming = wanted, .from = is_new ? ring_.header().produced.load() : standing.from});
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

bool Cq::fire_if_armed() {
  const std::scoped_lock lock{mutex_};
  const auto has_work = [&](const auto& user) {
    const Qp& qp = *user.second;
    return (qp.send_cq == this && !qp.sends.ledger.empty()) ||
           (qp.recv_cq == this && !qp.receives.ledger.empty());
  };
  return std::ranges::any_of(users_, has_work) &&
         ring_.header().arm.exchange({}).arming != abi::Arming::kDisarmed;
}

void Cq::attach(Qp& qp) {
  const std::scoped_lock lock{mutex_};
  users_[qp.qp_num] = &qp;
}

void Cq::detach(Qp& qp) {
  const std::scoped_lock lock{mutex_};
  users_.erase(qp.qp_num);
  last_user_ = nullptr;
}

void Cq::prepare_to_destroy() {
  if (abi::Handle{handle} != id) throw abi::Refusal{EINVAL, "handle is not the one that this CQ was given"};
  {
    const std::scoped_lock lock{mutex_};
    refuse_if_in_use(!users_.empty());
  }
  home.event_sources().remove(id);
}

// Entries that are produced and not consumed are ours to rearrange. The others close up towards the newest.
void Cq::purge(const Qp& qp) {
  const std::scoped_lock lock{mutex_};
  std::uint32_t kept_from = ring_.header().produced.load(std::memory_order_acquire);
  for (std::uint32_t index = kept_from; index != consumed_;) {
    const abi::Completion completion = ring_.load(--index);
    if (completion.qpn != qp.qp_num) {
      ring_.store(--kept_from, completion);
    } else if (completion.is_receive() && qp.srq != nullptr) {
      static_cast<Srq*>(qp.srq)->receives.ledger.settle(completion.tag);
    }
  }
  consumed_ = kept_from;
  ring_.header().consumed.store(consumed_, std::memory_order_release);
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
  return object_from(__func__, [&] {
    if (comp_vector != 0) throw abi::Refusal{EINVAL, "comp_vector must be 0, since num_comp_vectors is 1"};
    Context& device = Context::of(context);
    if (channel != nullptr) device.check_owns(static_cast<Channel*>(channel)->home, "channel");
    const auto created = device.call(abi::CreateCq{
        .depth = static_cast<std::uint32_t>(std::max(cqe, 0)),
        .channel = channel != nullptr ? static_cast<Channel*>(channel)->id : abi::Handle::kNone});
    const ibv_cq visible{.context = context,
                         .channel = channel,
                         .cq_context = cq_context,
                         .handle = static_cast<std::uint32_t>(created.handle),
                         .cqe = static_cast<int>(created.depth)};
    return device.adopt(abi::ObjectKind::kCq, created.handle,
                        [&] { return std::make_unique<Cq>(visible, device.ring_memory(created.ring)); });
  });
}

int ibv_destroy_cq(ibv_cq* cq) {
  return destroy_object(__func__, abi::ObjectKind::kCq, &Cq::of(cq), cq->handle);
}
