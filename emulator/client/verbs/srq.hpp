// The library's side of a shared receive queue.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "emulator/abi/control.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/work_queue.hpp"

namespace rocemu::client::verbs {

class VerbsCq;

class VerbsSrq : public ibv_srq {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kSrq;

  /// `xrc_cq` is null unless this is an XRC SRQ.
  VerbsSrq(const ibv_srq& visible, const abi::CreateSrq::Reply& created, VerbsCq* xrc_cq);
  VerbsSrq(const VerbsSrq&) = delete;
  VerbsSrq& operator=(const VerbsSrq&) = delete;
  ~VerbsSrq();

  void prepare_to_destroy() const;

  UserContext& ucontext;
  const abi::Handle id;
  /// The size changes only under the mutex of `rq`.
  abi::QueueSize size;
  SharedRecvWq rq;
  const std::uint32_t xrc_number;
  VerbsCq* const cq;
  std::atomic<unsigned> users = 0;
};

}  // namespace rocemu::client::verbs
