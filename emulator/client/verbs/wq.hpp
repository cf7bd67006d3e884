// The library's side of a receive work queue (`ibv_wq`).
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "emulator/client/verbs/qp.hpp"

namespace rocemu::client::verbs {

class VerbsWq : public ibv_wq {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kWq;

  VerbsWq(const ibv_wq& visible, const abi::CreateQp::Reply& created);

  void prepare_to_destroy();

  UserContext& ucontext;
  const abi::Handle id;
  /// The device runs a WQ as a QP that only receives, and so its CQ takes it for one too.
  VerbsQp queue;
  /// How many entries of indirection tables name it.
  std::atomic<unsigned> users = 0;
};

}  // namespace rocemu::client::verbs
