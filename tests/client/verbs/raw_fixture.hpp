// Raw packet QPs, WQs and flow rules, for the tests on the stock libibverbs interface.
#pragma once

#include <cstring>

#include "tests/client/verbs/fixture.hpp"
#include "tests/support/ethernet_frames.hpp"

namespace rocemu::test {

/// An `ibv_flow_attr`, with the specs behind it.
class FlowRequest {
 public:
  explicit FlowRequest(ibv_flow_attr attribute = {}) : attribute_{attribute} {}

  template <typename Spec>
  FlowRequest& with(ibv_flow_spec_type type, Spec spec = {}, std::size_t size = sizeof(Spec)) {
    spec.type = type;
    spec.size = static_cast<std::uint16_t>(size);
    const auto bytes = std::as_bytes(std::span{&spec, 1});
    specs_.insert(specs_.end(), bytes.begin(), bytes.end());
    ++attribute_.num_of_specs;
    return *this;
  }
  FlowRequest& with_udp_port(std::uint16_t port, std::uint16_t mask = UINT16_MAX) {
    return with(IBV_FLOW_SPEC_UDP,
                ibv_flow_spec_tcp_udp{.val = {.dst_port = htons(port)}, .mask = {.dst_port = htons(mask)}});
  }
  FlowRequest& with_tag(std::uint32_t tag) {
    return with(IBV_FLOW_SPEC_ACTION_TAG, ibv_flow_spec_action_tag{.tag_id = tag});
  }

  ibv_flow* try_on(ibv_qp* qp) const {
    std::vector<std::byte> whole(sizeof attribute_);
    std::memcpy(whole.data(), &attribute_, sizeof attribute_);
    whole.insert(whole.end(), specs_.begin(), specs_.end());
    return ibv_create_flow(qp, reinterpret_cast<ibv_flow_attr*>(whole.data()));
  }
  Owned<ibv_flow> on(ibv_qp* qp) const { return own(try_on(qp), "ibv_create_flow"); }

 private:
  ibv_flow_attr attribute_;
  std::vector<std::byte> specs_;
};

struct RawCompletion {
  ibv_wc_status status{};
  std::uint64_t id = 0;
  ibv_wc_opcode opcode{};
  std::uint32_t qpn = 0;
  unsigned flags = 0;
  std::uint32_t flow_tag = 0;
  std::uint16_t vlan_tag = 0;
  /// What a receive has got.
  EthernetBytes frame{};
};

/// An open device with a raw packet QP in RTS. Each receive has a slot of the memory, whose index is its
/// `wr_id`.
struct RawEnd {
  static constexpr std::size_t kSlotSize = 4352;
  static constexpr std::uint32_t kSlots = 256;
  static constexpr std::size_t kSendArea = kSlots * kSlotSize;

  explicit RawEnd(std::size_t device, std::uint32_t receives = kSlots, unsigned create_flags = 0);

  Owned<ibv_cq_ex> create_cq(std::uint32_t depth = 1024) const;
  /// It completes on `receive_cq`, and is in RDY.
  Owned<ibv_wq> create_wq(unsigned flags = 0) const;
  ibv_sge at(std::size_t offset, std::size_t length) const {
    return {reinterpret_cast<std::uintptr_t>(memory.data()) + offset, static_cast<std::uint32_t>(length),
            mr->lkey};
  }
  /// To the WQ if there is one, and otherwise to the QP.
  void post_receive(std::uint64_t slot, ibv_wq* wq = nullptr, std::optional<ibv_sge> sge = {}) const;
  /// Signalled. Returns the verb's errno.
  int post(ibv_send_wr request, std::vector<ibv_sge> sges) const;
  /// Posts the frame, and returns its completion's status.
  ibv_wc_status try_send(const EthernetBytes& frame, unsigned flags = 0);
  void send_bytes(const EthernetBytes& frame, unsigned flags = 0) {
    REQUIRE(try_send(frame, flags) == IBV_WC_SUCCESS);
  }
  void send(const FrameSketch& sketch) { send_bytes(sketch.build()); }

  RawCompletion next_sent() const { return next_of(send_cq.get()); }
  RawCompletion next_received() const { return next_of(receive_cq.get()); }
  RawCompletion next_of(ibv_cq_ex* cq) const;
  /// The UDP ports of the frames that arrive before the one for port `kLastPort`. A test sends that one last,
  /// and so knows that no other is still to come.
  std::vector<unsigned> ports_received() const;
  static constexpr std::uint16_t kLastPort = 65535;

  std::vector<std::byte> memory = std::vector<std::byte>(kSendArea + (1U << 19U));
  Owned<ibv_context> context;
  Owned<ibv_pd> pd = own(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
  Owned<ibv_mr> mr = register_memory(pd.get(), memory);
  Owned<ibv_cq_ex> send_cq = create_cq();
  Owned<ibv_cq_ex> receive_cq = create_cq();
  Owned<ibv_qp> qp;
};

}  // namespace rocemu::test
