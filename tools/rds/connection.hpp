// The QP and buffers of one RDS connection. A failure ends the connection, and the node then makes a new one.
#pragma once

#include <functional>

#include "tools/common/plain_cm.hpp"
#include "tools/common/registered_memory.hpp"
#include "tools/common/waiting.hpp"
#include "tools/rds/sequencer.hpp"

namespace rocemu::clients::rds {

class RdsConnection {
 public:
  /// Gives `id` a QP, with its receives posted.
  explicit RdsConnection(OwnedCmId id);

  rdma_cm_id* id() const { return id_.get(); }
  int descriptor() const { return cq_.descriptor(); }
  /// RDS relies on RNR retries, and rdma_cm's default makes each take 655 ms. Call it once connected.
  void shorten_rnr_delay();

  bool has_room() const;
  void send(const Fragment& fragment);
  /// Handles one batch of completions, and returns whether there was any.
  bool poll(const std::function<void(Bytes)>& receive);

  /// The last acknowledgement that is known to have reached the peer's QP.
  std::uint64_t delivered_ack() const { return delivered_ack_; }
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  void post_receive(std::uint64_t slot);
  void note(int error, const char* verb);

  Owned<ibv_pd> pd_;
  WaitableCq cq_;
  RegisteredMemory buffers_;
  OwnedCmId id_;
  std::uint64_t posted_ = 0;
  /// The ack in each send that has not completed.
  std::deque<std::uint64_t> acks_in_flight_;
  std::uint64_t delivered_ack_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace rocemu::clients::rds
