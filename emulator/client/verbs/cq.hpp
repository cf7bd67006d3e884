// The library's side of a completion queue.
#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "emulator/abi/control.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/abi/ring.hpp"
#include "emulator/client/check/cq_perturbation.hpp"
#include "emulator/client/verbs/user_context.hpp"

namespace rocemu::client::verbs {

class VerbsQp;
class VerbsSrq;

/// `ibv_cq_ex` starts like `ibv_cq`, and programs cast one to the other.
class VerbsCq : public ibv_cq_ex {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kCq;

  static std::unique_ptr<VerbsCq> create(ibv_context* context, const ibv_cq_init_attr_ex& init);

  VerbsCq(const ibv_cq_ex& visible, std::byte* memory);
  VerbsCq(const VerbsCq&) = delete;
  VerbsCq& operator=(const VerbsCq&) = delete;
  ~VerbsCq();

  static VerbsCq& of(ibv_cq* cq) { return *static_cast<VerbsCq*>(reinterpret_cast<ibv_cq_ex*>(cq)); }
  bool is(const ibv_cq* cq) const { return static_cast<const void*>(cq) == this; }

  /// Unless `last` is null, it gets the CQE of the last completion, which has fields that an `ibv_wc` lacks.
  int poll(std::span<ibv_wc> completions, abi::Cqe* last = nullptr);
  void arm(bool solicited_only);
  abi::Arming arming();
  /// Counts the unpolled CQEs of one work queue, or all of them if `queue` is null.
  std::uint32_t count_unpolled(const void* queue = nullptr);
  /// The depths of the work queues that complete here, together.
  std::uint64_t count_wqes_served();
  void resize(std::uint32_t depth);
  /// Acts for a dead daemon: disarms the CQ and returns true if flushing its work would have raised an event.
  bool fire_if_armed();

  void attach(VerbsQp& qp);
  void detach(VerbsQp& qp);
  /// An XRC SRQ has a CQ of its own. Detaching the SRQ removes its CQEs.
  void attach(VerbsSrq& srq);
  void detach(VerbsSrq& srq);
  /// Throws if the CQ is in use. Otherwise no other thread can reach the CQ's ring once this returns.
  void prepare_to_destroy();
  /// No thread polls while the lock is held.
  [[nodiscard]] std::unique_lock<std::mutex> hold() { return std::unique_lock{mutex_}; }
  /// Removes the QP's completions.
  void purge(const VerbsQp& qp);

  UserContext& ucontext;
  const abi::Handle id;

  /// From `ibv_start_poll` to `ibv_end_poll`, the completion that the program is reading.
  struct Cursor {
    std::timed_mutex mutex;
    ibv_wc completion{};
    abi::Cqe cqe{};
  } cursor;

 private:
  std::unique_lock<std::mutex> lock_in_turn();
  std::size_t take(std::span<ibv_wc> completions, abi::Cqe* last);
  std::uint64_t retire(const abi::Cqe& entry);
  const void* queue_of(const abi::Cqe& entry) const;
  std::uint64_t own_wqes_of(const VerbsQp& qp) const;
  int flush(std::span<ibv_wc> completions);
  template <typename Predicate>
  void remove_if(Predicate is_removed);

  std::mutex mutex_;
  std::mutex next_turn_;
  abi::CqRing ring_;
  std::uint32_t consumed_ = 0;
  /// Once this is set the ring is not read again, since a late CQE from the daemon would complete flushed
  /// work twice.
  bool is_flushing_ = false;
  /// The keys are the QP and SRQ numbers that CQEs carry.
  std::map<std::uint32_t, VerbsQp*> qps_;
  std::map<std::uint32_t, VerbsSrq*> xrc_srqs_;
  VerbsQp* last_qp_ = nullptr;
  std::uint64_t own_wqes_of_qps_ = 0;
  std::map<const VerbsSrq*, std::uint32_t> qps_per_srq_;
  std::unique_ptr<check::CqPerturbation> perturbation_;
};

}  // namespace rocemu::client::verbs
