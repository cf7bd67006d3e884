// The library's side of CQs, SRQs and QPs. Each extends the structure that the program sees.
#pragma once

#include <set>

#include "emulator/verbs/context.hpp"
#include "emulator/verbs/ledgers.hpp"

namespace rocemu::verbs {

/// The client's end of a work ring.
template <typename Head, typename Ledger>
struct WorkQueue {
  WorkQueue(std::byte* memory, abi::RingShape shape) : ring{memory, shape}, ledger{shape.capacity} {}

  /// Held while posting.
  std::mutex mutex;
  abi::Ring<Head> ring;
  Ledger ledger;
  std::uint32_t produced = 0;
};

struct Srq : ibv_srq {
  Srq(const ibv_srq& visible, Context& device, abi::QueueSize granted, std::byte* memory)
      : ibv_srq{visible}, home{device}, size{granted}, receives{memory, abi::receive_ring_shape(granted)} {}

  void prepare_to_destroy() const { refuse_if_in_use(users > 0); }

  Context& home;
  abi::QueueSize size;
  WorkQueue<abi::ReceiveRequest, SharedLedger> receives;
  std::atomic<unsigned> users = 0;
};

class Qp : public ibv_qp {
 public:
  Qp(ibv_pd* domain, const ibv_qp_init_attr& init, const abi::CreateQp::Reply& created);
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp();

  static Qp& of(ibv_qp* qp) { return *static_cast<Qp*>(qp); }

  /// As the daemon last set it.
  abi::QpState live_state() const { return sends.ring.header().qp_state.load(); }
  /// Frees the request's place in its queue, and returns its `wr_id`.
  std::uint64_t settle(const abi::Completion& completion);
  /// After a reset, none of the QP's work may show up in a CQ.
  void forget_work();

  Context& home;
  const abi::Handle id;
  const abi::QpCapacity capacity;
  const bool signals_all;
  WorkQueue<abi::SendRequest, OrderedLedger> sends;
  /// Empty for a QP on a shared receive queue.
  WorkQueue<abi::ReceiveRequest, OrderedLedger> receives;
};

class Cq;

struct Channel : ibv_comp_channel {
  explicit Channel(ibv_context* opened) : ibv_comp_channel{.context = opened}, home{Context::of(opened)} {}

  void prepare_to_destroy() const {
    refuse_if_in_use(refcnt > 0);
    home.open_channels()->remove(id);
  }

  Context& home;
  abi::Handle id{};
  os::UniqueFd socket;
  std::mutex mutex;
  std::set<Cq*> cqs;
};

class Cq : public ibv_cq {
 public:
  Cq(const ibv_cq& visible, std::byte* memory);
  Cq(const Cq&) = delete;
  Cq& operator=(const Cq&) = delete;
  ~Cq();

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(cq); }

  int poll(std::span<ibv_wc> completions);
  void arm(bool solicited_only);
  /// Stands in for a dead daemon: disarms the CQ and returns true if it would have raised an event.
  bool fire_if_armed();

  void attach(Qp& qp);
  void detach(Qp& qp);
  /// Waits for the threads that have an event of this CQ, since they may use its ring until they acknowledge.
  void prepare_to_destroy();
  /// Removes the QP's completions.
  void purge(const Qp& qp);

  Context& home;
  const abi::Handle id;

 private:
  std::size_t take(std::span<ibv_wc> completions);
  int flush(std::span<ibv_wc> completions);

  std::mutex mutex_;
  abi::CompletionRing ring_;
  std::uint32_t consumed_ = 0;
  bool was_empty_ = false;
  /// By QP number, which is how completions name them.
  std::map<std::uint32_t, Qp*> users_;
  Qp* last_user_ = nullptr;
};

}  // namespace rocemu::verbs
