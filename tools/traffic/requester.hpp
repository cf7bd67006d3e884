// The client's side of one QP. It posts the messages, and verifies what reads and atomics bring back.
//
// After every `depth` messages it posts a mark, which is an empty send whose immediate holds the message
// count. The server verifies everything before the mark and returns the count in a mark of its own, which
// frees that part of the send window.
#pragma once

#include "tools/traffic/data_qp.hpp"

namespace rocemu::clients::traffic {

/// Where the server's buffers are.
struct RemoteMemory {
  std::uint64_t pattern = 0;
  std::uint32_t pattern_key = 0;
  std::uint64_t areas = 0;
  std::uint32_t areas_key = 0;
};

class QpDriver {
 public:
  static constexpr std::uint16_t kReceives = 4;

  QpDriver(SharedResources& shared, DataQp& data_qp, const RemoteMemory& remote, const Quota& quota);

  void post_what_fits();
  /// Returns whether the run has advanced.
  bool complete(const ibv_wc& completion);
  /// UC and UD can lose a mark or its answer, so a QP that waits repeats its last one.
  void tick();
  bool is_done() const { return has_ended_ && verified_ == posted_ && pending_.empty(); }

 private:
  struct Pending {
    WorkloadMessage message;
    std::uint64_t word_before;
  };

  void post_next_message();
  void post_mark();
  void post_receive(std::uint16_t slot);
  void finish_message(const ibv_wc& completion);
  bool take_answer(const ibv_wc& receive);
  std::span<std::byte> result_of(const WorkloadMessage& message);

  SharedResources& shared_;
  DataQp& data_qp_;
  RemoteMemory remote_;
  const Quota& quota_;
  /// A result for each message in flight, and then room for a GRH, which nobody reads.
  RegisteredMemory buffers_;
  std::deque<Pending> pending_;
  std::uint32_t marks_in_flight_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t marked_ = 0;
  std::uint64_t verified_ = 0;
  /// What the server's atomic word holds once all that is posted has run.
  std::uint64_t word_ = 0;
  std::uint32_t ticks_waited_ = 0;
  bool has_ended_ = false;
};

}  // namespace rocemu::clients::traffic
