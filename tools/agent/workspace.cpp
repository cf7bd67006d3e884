#include "tools/agent/workspace.hpp"

#include <fmt/format.h>

namespace rocemu::clients::agent {
namespace {

constexpr std::size_t kBufferSize = 64 << 10;
constexpr std::uint32_t kQueueDepth = 32;
constexpr std::size_t kMostRegions = 16;

}  // namespace

Workspace::Workspace(const TestedDevice& device)
    : device_{device},
      pd_{own(ibv_alloc_pd(device.context()), "ibv_alloc_pd")},
      other_pd_{own(ibv_alloc_pd(device.context()), "ibv_alloc_pd")},
      memory_{pd_.get(), kBufferSize,
              IBV_ACCESS_LOCAL_WRITE | device.access() |
                  (device.has_type_2_mws() ? unsigned{IBV_ACCESS_MW_BIND} : 0U)},
      cq_{own(ibv_create_cq(device.context(), 4 * kQueueDepth, nullptr, nullptr, 0), "ibv_create_cq")} {}

std::span<std::byte> Workspace::range(std::uint64_t offset, std::uint64_t length) {
  if (offset > kBufferSize || length > kBufferSize - offset)
    throw std::runtime_error{
        fmt::format("{} bytes at {} are not within the buffer of {}", length, offset, kBufferSize)};
  return memory_.bytes().subspan(offset, length);
}

std::uint32_t Workspace::register_mr(std::span<std::byte> bytes, unsigned access, bool is_in_other_pd) {
  if (regions_.size() == kMostRegions)
    throw std::runtime_error{fmt::format("there are {} MRs already", kMostRegions)};
  Owned<ibv_mr> mr = register_memory((is_in_other_pd ? other_pd_ : pd_).get(), bytes,
                                     IBV_ACCESS_LOCAL_WRITE | (access & kRemoteAccess));
  const std::uint32_t rkey = mr->rkey;
  regions_[rkey] = std::move(mr);
  return rkey;
}

std::uint32_t Workspace::bind_mw(std::span<std::byte> bytes) {
  if (!device_.has_type_2_mws()) throw Unsupported{"the device has no MWs of type 2"};
  window_ = own(ibv_alloc_mw(pd_.get(), IBV_MW_TYPE_2), "ibv_alloc_mw");
  ibv_send_wr request{.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
  request.bind_mw = {
      .mw = window_.get(),
      .rkey = ibv_inc_rkey(window_->rkey),
      .bind_info = {memory_.mr(), memory_.sge(bytes).addr, bytes.size(), IBV_ACCESS_REMOTE_WRITE}};
  ibv_send_wr* bad = nullptr;
  check(ibv_post_send(qp(), &request, &bad), "ibv_post_send");
  if (const ibv_wc_status status = await_completions(cq_.get(), 1).front().status; status != IBV_WC_SUCCESS)
    throw std::runtime_error{fmt::format("the bind has failed: {}", ibv_wc_status_str(status))};
  return request.bind_mw.rkey;
}

ibv_qp_init_attr Workspace::shape_of(ibv_qp_type type) const {
  return {
      .send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {kQueueDepth, kQueueDepth, 1, 1}, .qp_type = type};
}

ibv_qp* Workspace::qp() const {
  if (qp_ == nullptr) throw std::runtime_error{"there is no QP"};
  return qp_;
}

std::uint32_t Workspace::create_qp(const QpPlan& plan) {
  if (plan.type != IBV_QPT_RC && plan.type != IBV_QPT_UC && plan.type != IBV_QPT_UD)
    throw Unsupported{"the agent makes only RC, UC and UD QPs"};
  window_.reset();
  ibv_qp_init_attr shape = shape_of(plan.type);
  qp_ = ibv_create_qp(pd_.get(), &shape);
  if (qp_ == nullptr && plan.type != IBV_QPT_RC) throw Unsupported{"the device makes no QP of that type"};
  own_qp_ = own(qp_, "ibv_create_qp");

  const QpAddress tester{device_.tester_gid(), plan.remote_qpn};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state > plan.state) break;
    Transition step = transition_to(state, plan.type, tester, plan.link);
    step.attributes.sq_psn = plan.send_psn;
    // Some drivers refuse the rights for what UC cannot do.
    if (plan.type == IBV_QPT_UC) step.attributes.qp_access_flags &= IBV_ACCESS_REMOTE_WRITE;
    check(ibv_modify_qp(qp_, &step.attributes, step.mask), "ibv_modify_qp");
  }
  if (plan.type == IBV_QPT_UD) {
    ibv_ah_attr path = path_to(tester.gid, plan.link);
    tester_ = own(ibv_create_ah(pd_.get(), &path), "ibv_create_ah");
    tester_qpn_ = tester.qpn;
  }
  return qp_->qp_num;
}

std::uint32_t Workspace::create_qp_for(rdma_cm_id* id) {
  ibv_qp_init_attr shape = shape_of(id->qp_type);
  check_cm(rdma_create_qp(id, pd_.get(), &shape), "rdma_create_qp");
  qp_ = id->qp;
  return qp_->qp_num;
}

void Workspace::post_receive(std::uint64_t id, std::span<std::byte> bytes) {
  ibv_sge sge = memory_.sge(bytes);
  ibv_recv_wr request{.wr_id = id, .sg_list = &sge, .num_sge = bytes.empty() ? 0 : 1};
  ibv_recv_wr* bad = nullptr;
  check(ibv_post_recv(qp(), &request, &bad), "ibv_post_recv");
}

void Workspace::post_send(ibv_send_wr request, std::span<std::byte> bytes, std::uint32_t qkey) {
  ibv_sge sge = memory_.sge(bytes);
  request.sg_list = &sge;
  request.num_sge = bytes.empty() ? 0 : 1;
  if (qp()->qp_type == IBV_QPT_UD) {
    if (!tester_) throw std::runtime_error{"this UD QP only receives"};
    request.wr.ud = {tester_.get(), tester_qpn_, qkey};
  }
  ibv_send_wr* bad = nullptr;
  check(ibv_post_send(qp(), &request, &bad), "ibv_post_send");
}

std::optional<ibv_wc> Workspace::poll() {
  ibv_wc completion{};
  const int count = ibv_poll_cq(cq_.get(), 1, &completion);
  if (count < 0) throw std::runtime_error{"ibv_poll_cq has failed"};
  return count > 0 ? std::optional{completion} : std::nullopt;
}

}  // namespace rocemu::clients::agent
