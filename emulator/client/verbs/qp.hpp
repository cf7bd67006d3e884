// The library's side of a queue pair.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <memory>
#include <set>
#include <string_view>

#include "emulator/abi/control.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/verbs/srq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/work_queue.hpp"

namespace rocemu::client::verbs {

class WrBatch;

class VerbsQp : public ibv_qp_ex {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kQp;

  /// An XRC_RECV or RSS QP has no rings and no CQ, and an XRC_SEND QP has no receive CQ.
  VerbsQp(const ibv_qp& visible, const abi::CreateQp::Reply& created, bool signals_every_send);
  VerbsQp(const VerbsQp&) = delete;
  VerbsQp& operator=(const VerbsQp&) = delete;
  ~VerbsQp();

  static VerbsQp& of(ibv_qp* qp) { return *static_cast<VerbsQp*>(reinterpret_cast<ibv_qp_ex*>(qp)); }

  abi::QpType type() const { return static_cast<abi::QpType>(qp_base.qp_type); }
  VerbsSrq* srq() const { return static_cast<VerbsSrq*>(qp_base.srq); }
  /// The state that the daemon last wrote into the send ring's header. An XRC_RECV QP has no such ring.
  abi::QpState live_state() const { return sq.ring.header().qp_state.load(); }
  void prepare_to_destroy(std::string_view verb = "ibv_destroy_qp");
  /// Frees the WQE's slot in its queue, and returns its `wr_id`.
  std::uint64_t retire(const abi::Cqe& cqe);
  /// Drops the QP's WQEs and unpolled CQEs. After a reset, none of its work may show up in a CQ.
  void discard_wqes();

  /// Newer headers add functions at the end of `ibv_qp_ex`, and this leaves room for them.
  std::array<void*, 16> later_operations{};
  UserContext& ucontext;
  const abi::Handle id;
  const abi::QpCapacity capacity;
  const bool signals_all;
  SendWq sq;
  /// This is empty for a QP on an SRQ.
  RecvWq rq;
  /// This is null unless the QP was created with the `ibv_wr_*` calls.
  std::shared_ptr<WrBatch> batch;
  /// The multicast groups that the QP is attached to. `process_mutex` guards the set.
  std::set<abi::Gid> groups;
  std::atomic<unsigned> flow_rules = 0;

 private:
  template <typename Visit>
  void for_each_cq(Visit visit) const;
};

}  // namespace rocemu::client::verbs
