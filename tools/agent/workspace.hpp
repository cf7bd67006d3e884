// The verbs objects of one case: a buffer with its MR, a CQ, and a QP.
#pragma once

#include <map>

#include "tools/agent/device.hpp"
#include "tools/common/registered_memory.hpp"

namespace rocemu::clients::agent {

class Workspace {
 public:
  struct QpPlan {
    ibv_qp_type type{};
    ibv_qp_state state{};
    std::uint32_t remote_qpn = 0;
    std::uint32_t send_psn = 0;
    /// Its first PSN is the one to receive.
    LinkSettings link;
  };

  explicit Workspace(const TestedDevice& device);

  RegisteredMemory& memory() { return memory_; }
  /// Every range that the tester names passes through here, and this throws unless it is within the buffer.
  std::span<std::byte> range(std::uint64_t offset, std::uint64_t length);
  std::uint32_t register_mr(std::span<std::byte> bytes, unsigned access, bool is_in_other_pd);
  void deregister_mr(std::uint32_t rkey) { regions_.erase(rkey); }
  std::uint32_t bind_mw(std::span<std::byte> bytes);

  // Each of these replaces the QP, and returns its number. The id must outlive any use of its QP.
  std::uint32_t create_qp(const QpPlan& plan);
  std::uint32_t create_qp_for(rdma_cm_id* id);

  void post_receive(std::uint64_t id, std::span<std::byte> bytes);
  /// Adds the SGE, and for a UD QP the destination, with that Q_Key.
  void post_send(ibv_send_wr request, std::span<std::byte> bytes, std::uint32_t qkey);
  std::optional<ibv_wc> poll();

 private:
  ibv_qp_init_attr shape_of(ibv_qp_type type) const;
  ibv_qp* qp() const;

  const TestedDevice& device_;
  Owned<ibv_pd> pd_;
  Owned<ibv_pd> other_pd_;
  RegisteredMemory memory_;
  std::map<std::uint32_t, Owned<ibv_mr>> regions_;
  Owned<ibv_cq> cq_;
  Owned<ibv_ah> tester_;
  std::uint32_t tester_qpn_ = 0;
  Owned<ibv_qp> own_qp_;
  Owned<ibv_mw> window_;
  ibv_qp* qp_ = nullptr;
};

}  // namespace rocemu::clients::agent
