// A QP that carries the workload, as both sides use it. It posts messages and marks, and reports wrong data
// with the QP, message and offset.
#pragma once

#include "tools/traffic/session.hpp"
#include "tools/traffic/workload.hpp"

namespace rocemu::clients::traffic {

/// The resources that all data QPs of one side share.
struct SharedResources {
  SharedResources(Session& control, Workload agreed, std::uint32_t sends_per_qp,
                  std::uint32_t receives_per_qp);

  std::span<const std::byte> data_of(const WorkloadMessage& message) {
    return pattern.bytes().subspan(message.pattern_offset, message.size);
  }

  Session& session;
  Workload workload;
  ibv_qp_cap capacity;
  WaitableCq cq;
  /// Sends and writes come from the client's copy, and reads from the server's. The other side compares.
  RegisteredMemory pattern;
  /// The control QP's path, which UC and UD QPs follow.
  ibv_qp_attr path{};
  Owned<ibv_ah> datagram_path;
  MessageCounts counts;
};

/// What a `wr_id` encodes.
struct WrId {
  enum class Kind : std::uint16_t { kMessage, kMark, kReceive };

  Kind kind;
  std::uint16_t receive_slot;
  std::uint32_t qp_index;
};
WrId wr_id_of(const ibv_wc& completion);

/// Returns the message count in a mark, or nothing if the receive holds no mark. A mark has only the count's
/// low bits, so `nearby` supplies the rest.
std::optional<std::uint64_t> read_mark(const ibv_wc& receive, std::size_t size, std::uint64_t nearby);

class DataQp {
 public:
  /// An RC QP belongs to `id`, and rdma_cm connects it. UC and UD QPs have no id, and need `connect_to`.
  DataQp(SharedResources& shared, std::uint32_t index, OwnedCmId id);

  void connect_to(std::uint32_t remote_qpn);
  std::uint32_t index() const { return index_; }
  std::uint32_t qpn() const { return qp_->qp_num; }

  void post_message(ibv_send_wr request, ibv_sge data, std::uint32_t sges);
  void post_mark(std::uint64_t count);
  void post_receive(std::uint16_t slot, ibv_sge buffer);
  /// The bytes of a receive that precede the payload.
  std::uint32_t header_size() const { return qp_->qp_type == IBV_QPT_UD ? kGrhSize : 0; }

  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void fail(const WorkloadMessage& message, std::string_view problem) const;
  void verify_data(const WorkloadMessage& message, std::span<const std::byte> actual) const;
  /// Also checks the guard after the data, and leaves the slot as zeros for its next use.
  void verify_and_clear(const WorkloadMessage& message, std::span<std::byte> slot) const;

 private:
  void post(ibv_send_wr request, WrId::Kind kind);

  SharedResources* shared_;
  std::uint32_t index_;
  OwnedCmId id_;
  Owned<ibv_qp> unreliable_qp_;
  ibv_qp* qp_;
  std::uint32_t remote_qpn_ = 0;
};

/// These write the QP numbers for a control message, and connect each QP to the peer's number from such a
/// list.
std::string list_qpns(const std::vector<DataQp>& data_qps);
void connect_data_qps(std::vector<DataQp>& data_qps, const std::string& remote_qpns);

}  // namespace rocemu::clients::traffic
