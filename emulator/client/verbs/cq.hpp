// The library's side of CQs, SRQs and QPs. Each extends the structure that the program sees.
#pragma once

#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/wr_id_tables.hpp"

namespace rocemu::verbs {

/// The client's end of a work ring.
template <typename Head, typename WrIdTable>
struct WorkQueue {
  WorkQueue(std::byte* memory, abi::RingShape shape, std::uint32_t depth)
      : ring{memory, shape}, wr_ids{depth} {}

  void publish() const { ring.header().produced.store(produced); }

  /// Held while posting.
  std::timed_mutex mutex;
  abi::Ring<Head> ring;
  WrIdTable wr_ids;
  std::uint32_t produced = 0;
};

using SendQueue = WorkQueue<abi::SendWqeHeader, OrderedWrIdTable>;
using ReceiveQueue = WorkQueue<abi::RecvWqeHeader, OrderedWrIdTable>;
using SharedReceiveQueue = WorkQueue<abi::RecvWqeHeader, SharedWrIdTable>;

class Cq;

class Srq : public ibv_srq {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kSrq;

  /// `xrc_cq` is null unless it is for XRC.
  Srq(const ibv_srq& visible, const abi::CreateSrq::Reply& created, Cq* xrc_cq);
  Srq(const Srq&) = delete;
  Srq& operator=(const Srq&) = delete;
  ~Srq();

  void prepare_to_destroy() const;

  Context& home;
  const abi::Handle id;
  /// Changes only under the mutex of `receives`.
  abi::QueueSize size;
  SharedReceiveQueue receives;
  const std::uint32_t xrc_number;
  Cq* const cq;
  std::atomic<unsigned> users = 0;
};

class SendBatch;

class Qp : public ibv_qp_ex {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kQp;

  /// An XRC_RECV QP has no rings and no CQ, and an XRC_SEND QP has no receive CQ.
  Qp(const ibv_qp& visible, const abi::CreateQp::Reply& created, bool signals_every_send);
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp();

  static Qp& of(ibv_qp* qp) { return *static_cast<Qp*>(reinterpret_cast<ibv_qp_ex*>(qp)); }

  abi::QpType type() const { return static_cast<abi::QpType>(qp_base.qp_type); }
  Srq* shared_receives() const { return static_cast<Srq*>(qp_base.srq); }
  /// As the daemon last set it. Not for XRC_RECV.
  abi::QpState live_state() const { return sends.ring.header().qp_state.load(); }
  void prepare_to_destroy();
  /// Frees the request's place in its queue, and returns its `wr_id`.
  std::uint64_t settle(const abi::Cqe& completion);
  /// After a reset, none of the QP's work may show up in a CQ.
  void forget_work();
  /// Gives it the `ibv_wr_*` calls. `operations` are `ibv_qp_create_send_ops_flags`.
  void extend(std::uint64_t operations);

  /// Headers that are newer than ours go on with more functions here.
  std::array<void*, 16> later_operations{};
  Context& home;
  const abi::Handle id;
  const abi::QpCapacity capacity;
  const bool signals_all;
  SendQueue sends;
  /// Empty for a QP on a shared receive queue.
  ReceiveQueue receives;
  /// Null unless it is extended.
  std::shared_ptr<SendBatch> batch;
  /// The multicast groups that it is attached to. Under the process's mutex.
  std::set<abi::Gid> groups;

 private:
  template <typename Visit>
  void for_each_cq(Visit visit) const;
};

struct Channel : ibv_comp_channel {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kChannel;

  Channel(ibv_context* opened, abi::Handle created, os::UniqueFd events)
      : ibv_comp_channel{.context = opened, .fd = events.get()},
        home{Context::of(opened)},
        id{created},
        socket{std::move(events)} {
    home.open_channels()->add(id);
  }

  void prepare_to_destroy() {
    {
      const std::scoped_lock lock{mutex};
      refuse_if_in_use(refcnt > 0);
    }
    home.open_channels()->remove(id);
  }

  Context& home;
  const abi::Handle id;
  os::GuardedFd socket;
  std::mutex mutex;
  std::set<Cq*> cqs;
};

/// `ibv_cq_ex` starts like `ibv_cq`, and programs cast one to the other.
class Cq : public ibv_cq_ex {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kCq;

  static std::unique_ptr<Cq> create(ibv_context* context, const ibv_cq_init_attr_ex& init);

  Cq(const ibv_cq_ex& visible, std::byte* memory);
  Cq(const Cq&) = delete;
  Cq& operator=(const Cq&) = delete;
  ~Cq();

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(reinterpret_cast<ibv_cq_ex*>(cq)); }
  bool is(const ibv_cq* cq) const { return static_cast<const void*>(cq) == this; }

  /// `timestamp`, unless null, gets that of the last completion.
  int poll(std::span<ibv_wc> completions, std::uint64_t* timestamp = nullptr);
  void arm(bool solicited_only);
  abi::Arming arming();
  /// Those of one work queue, or all of them.
  std::uint32_t count_unpolled(const void* queue = nullptr);
  void resize(std::uint32_t depth);
  /// Stands in for a dead daemon: disarms the CQ and returns true if it would have raised an event.
  bool fire_if_armed();

  void attach(Qp& qp);
  void detach(Qp& qp);
  /// For an XRC SRQ. Detaching removes its completions.
  void attach(Srq& srq);
  void detach(Srq& srq);
  /// Afterwards no other thread can reach its ring.
  void prepare_to_destroy();
  /// Removes the QP's completions.
  void purge(const Qp& qp);

  Context& home;
  const abi::Handle id;

  /// From `ibv_start_poll` to `ibv_end_poll`, the completion that the program is reading.
  struct Cursor {
    std::timed_mutex mutex;
    ibv_wc completion{};
    std::uint64_t timestamp = 0;
  } cursor;

 private:
  std::size_t take(std::span<ibv_wc> completions, std::uint64_t* timestamp);
  std::uint64_t settle(const abi::Cqe& completion);
  const void* queue_of(const abi::Cqe& completion) const;
  int flush(std::span<ibv_wc> completions);
  template <typename Predicate>
  void remove_if(Predicate is_removed);

  std::mutex mutex_;
  abi::CqRing ring_;
  std::uint32_t consumed_ = 0;
  bool was_empty_ = false;
  /// The ring is no longer read, since what a daemon still adds to it would complete flushed work again.
  bool is_flushing_ = false;
  /// By their numbers, which is how completions name them.
  std::map<std::uint32_t, Qp*> users_;
  std::map<std::uint32_t, Srq*> xrc_srqs_;
  Qp* last_user_ = nullptr;
};

}  // namespace rocemu::verbs
