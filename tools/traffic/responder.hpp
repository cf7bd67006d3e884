// The server's side of one QP. It walks through the same messages as the client, and verifies what they
// leave.
//
// A receive completes only after the writes before it are placed, so each receive lets it catch up.
#pragma once

#include "tools/traffic/data_qp.hpp"

namespace rocemu::clients::traffic {

class QpVerifier {
 public:
  /// `area` is this QP's part of the memory that the client may write.
  QpVerifier(SharedResources& shared, DataQp& data_qp, std::span<std::byte> area);

  /// Returns whether the run has advanced.
  bool complete(const ibv_wc& completion);
  /// Each atomic's result verifies the atomic before it, so only the last one is left to check.
  void verify_final_word() const;

 private:
  bool take_mark(std::uint64_t count);
  void take_message(const ibv_wc& receive, std::span<const std::byte> payload);
  WorkloadMessage identify(const ibv_wc& receive, std::span<const std::byte> payload) const;
  void catch_up_to(std::uint64_t number);
  bool is_cut_short(const WorkloadMessage& write) const;
  void answer_if_owed();
  void post_receive(std::uint16_t slot);
  std::span<std::byte> target_of(const WorkloadMessage& message) const;

  SharedResources& shared_;
  DataQp& data_qp_;
  std::span<std::byte> area_;
  RegisteredMemory receives_;
  /// The first message that is neither verified nor known to be lost.
  std::uint64_t next_ = 0;
  std::uint64_t marked_ = 0;
  std::uint64_t word_ = 0;
  bool owes_answer_ = false;
  bool is_answering_ = false;
};

}  // namespace rocemu::clients::traffic
