#include "emulator/client/verbs/queue_checks.hpp"

#include "emulator/client/check/checker.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/post.hpp"

namespace rocemu::client::verbs {
namespace {

std::string name_of(const VerbsQp& qp) {
  return joined("QP ", Hex{qp.qp_base.qp_num}, " on ", qp.ucontext.name());
}

/// When a QP fails, even its unsignalled WQEs complete, so every WQE needs room.
void check_depth_of(VerbsCq& cq) {
  constexpr abi::Check kCheck = abi::Check::kSmallCq;
  if (!run_settings().checks(kCheck)) return;
  const std::uint64_t wqes = cq.count_wqes_served();
  if (wqes <= static_cast<std::uint64_t>(cq.cqe) || !is_new_finding(kCheck, CallSite::here())) return;
  send_to_run({.check = kCheck,
               .subject = joined("CQ at ", static_cast<const void*>(&cq), " on ", cq.ucontext.name()),
               .text = joined("it has ", cq.cqe, " entries, and the queues on it hold ", wqes,
                              " work requests, so it overruns if they all complete or are flushed"),
               .first = {"the last queue was created", &CallSite::here()}});
}

}  // namespace

void start_checking(VerbsQp& qp) {
  check::Checker* checker = check::Checker::get();
  if (checker == nullptr || qp.qp_base.send_cq == nullptr) return;
  const check::QueueIdentity identity{name_of(qp), qp.ucontext};
  checker->add_sq(&qp.sq, {identity, qp.qp_base.qp_num, qp.sq.ring,
                           [&qp](std::uint32_t index) { return qp.sq.wr_ids.at(index); }});
  checker->add_rq(&qp.rq, identity, &qp.sq.ring.header().qp_state);
  for (ibv_cq* cq : {qp.qp_base.send_cq, qp.qp_base.recv_cq}) {
    if (cq != nullptr) check_depth_of(VerbsCq::of(cq));
  }
}

void start_checking(VerbsSrq& srq) {
  check::Checker* checker = check::Checker::get();
  if (checker == nullptr) return;
  checker->add_rq(
      &srq.rq,
      {joined("the SRQ at ", static_cast<const void*>(&srq), " on ", srq.ucontext.name()), srq.ucontext},
      nullptr);
  if (srq.cq != nullptr) check_depth_of(*srq.cq);
}

void check_full_sq(VerbsQp& qp) {
  constexpr abi::Check kCheck = abi::Check::kUnsignalledSq;
  check::Checker* checker = check::Checker::get();
  if (checker == nullptr) return;
  checker->release_sends(&qp.sq);
  // A QP that has failed completes every WQE.
  if (!run_settings().checks(kCheck) || qp.live_state() != abi::QpState::kReadyToSend ||
      qp.capacity.send.depth == 0 || has_signalled_request(qp.sq) ||
      !is_new_finding(kCheck, CallSite::here()))
    return;
  send_to_run({.check = kCheck,
               .subject = name_of(qp),
               .text = joined("its send queue is full of ", qp.capacity.send.depth,
                              " unsignalled requests, which keep their places until a signalled one "
                              "completes. It can never take another"),
               .first = {"posted", &CallSite::here()}});
}

}  // namespace rocemu::client::verbs
