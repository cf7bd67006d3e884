// Flow specs, TSO headers and Ethernet frames, into a device with a raw packet QP and an RSS QP.
#include <infiniband/verbs.h>

#include "emulator/abi/errno_error.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/ethernet_frames.hpp"
#include "tests/support/host.hpp"

namespace rocemu::fuzz {
namespace {

Frame some_ethernet_frame(Input& input, std::size_t payload_size) {
  const bool is_v6 = input.flag();
  Frame frame =
      test::FrameSketch{.destination_mac = input.likely<std::uint64_t>({test::mac_of_device(0), 1UL << 40U}),
                        .vlan_tag = input.flag() ? std::optional<std::uint16_t>{1} : std::nullopt,
                        .source = is_v6 ? "::1" : "192.0.2.1",
                        .destination = is_v6 ? "::2" : "192.0.2.2",
                        .is_tcp = input.flag(),
                        .destination_port = input.likely<std::uint16_t>({0, 4791}),
                        .payload_size = payload_size}
          .build();
  input.damage(frame);
  return frame;
}

abi::CreateFlow some_flow(Input& input) {
  constexpr auto kSpecs = std::to_array<std::pair<std::uint32_t, std::uint32_t>>({
      {IBV_FLOW_SPEC_ETH, sizeof(ibv_flow_spec_eth)},
      {IBV_FLOW_SPEC_IPV4, sizeof(ibv_flow_spec_ipv4)},
      {IBV_FLOW_SPEC_IPV4_EXT, sizeof(ibv_flow_spec_ipv4_ext)},
      {IBV_FLOW_SPEC_IPV6, sizeof(ibv_flow_spec_ipv6)},
      {IBV_FLOW_SPEC_TCP, sizeof(ibv_flow_spec_tcp_udp)},
      {IBV_FLOW_SPEC_UDP, sizeof(ibv_flow_spec_tcp_udp)},
      {IBV_FLOW_SPEC_ACTION_TAG, sizeof(ibv_flow_spec_action_tag)},
      {IBV_FLOW_SPEC_ACTION_DROP, sizeof(ibv_flow_spec_action_drop)},
      {IBV_FLOW_SPEC_ACTION_COUNT, sizeof(ibv_flow_spec_counter_action)},
  });
  abi::CreateFlow request{.type = abi::FlowType{input.likely({0, 0, 1, 2, 3})},
                          .flags = abi::Flags<abi::FlowFlag>::from_bits(input.likely({0, 0, 2})),
                          .priority = static_cast<std::uint16_t>(input.below(3)),
                          .spec_count = input.likely<std::uint8_t>({0, 1, 2, 3, 4})};
  std::size_t used = 0;
  for (unsigned index = 0; index < std::min<unsigned>(request.spec_count, 5); ++index) {
    const auto [type, size] = kSpecs.at(input.below(kSpecs.size()));
    copy_bytes(std::as_bytes(std::span<const std::uint32_t>{std::array{type, size}}),
               std::span{request.specs}.subspan(used));
    used += size;
  }
  input.spoil(std::span{request.specs}.first(used));
  return request;
}

class RawRig {
 public:
  RawRig() {
    host_.bring_up(qp_, {.state = abi::QpState::kReadyToSend, .port = 1});
    host_.context.serve(
        abi::ModifyWq{.wq = wq_.handle, .mask = {abi::WqAttribute::kState}, .state = abi::WqState::kReady});
    host_.add_rule("corrupt=20%");
    host_.add_rule("ecn=20%");
  }

  void step(Input& input) try {
    switch (input.below(8)) {
      case 0: add_flow(input); break;
      case 1: remove_flow(input); break;
      case 2: qp_.receives.post(0, std::array{some_sge(input)}); break;
      case 3: post_send(input); break;
      case 4: host_.move_to(qp_, abi::QpState::kReadyToSend); break;
      default: receive(some_ethernet_frame(input, input.likely({0, 100, 4200}) % 5000));
    }
    for (const Frame& frame : host_.transmit({})) receive(frame);
    while (cq_.poll()) {
    }
  } catch (const abi::ErrnoError& error) {
    insist(*error.what() != '\0', "a request is refused without a reason");
  }

 private:
  static constexpr test::Range kMr{4096, 8192};

  abi::Sge some_sge(Input& input) const {
    return {kMr.address + input.likely({0}), input.likely({0, 14, 200, 8192}), input.likely({key_})};
  }
  void receive(Bytes frame) { host_.receive({&frame, 1}, {}); }

  void add_flow(Input& input) {
    abi::CreateFlow request = some_flow(input);
    request.qp = input.flag() ? qp_.handle : rss_;
    request.counters = input.below(4) == 3 ? counters_ : abi::Handle::kNone;
    flows_.push_back(host_.context.serve(request).handle);
    for (const steering::FlowRule* rule : host_.device.port().flow_steering().rules_of(qp_.qpn, 4))
      insist(!describe(*rule).empty(), "a rule has no description");
  }

  void remove_flow(Input& input) {
    if (flows_.empty()) return;
    std::swap(flows_.back(), flows_.at(input.below(flows_.size())));
    host_.context.serve(abi::Destroy{abi::ObjectKind::kFlow, flows_.back()});
    flows_.pop_back();
  }

  void post_send(Input& input) {
    Frame frame = some_ethernet_frame(input, 0);
    copy_bytes(frame, host_.memory.at(kMr));
    const abi::Sge sge = some_sge(input);
    abi::SendWqeHeader wqe{
        .opcode = input.flag() ? abi::SendOpcode::kTso : abi::SendOpcode::kSend,
        .flags = abi::Flags<abi::SendFlag>::from_bits(input.likely<std::uint8_t>({0, 0x10})),
        .num_sge = 1,
        .inline_length = input.likely({static_cast<std::uint32_t>(frame.size())})};
    wqe.tso_mss = input.likely<std::uint16_t>({1000, 64, 0});
    const std::uint32_t index = qp_.sends.header().produced;
    qp_.sends.store(index, wqe);
    wire::Writer body{qp_.sends.body(index)};
    body.write(std::as_bytes(std::span{&sge, 1}));
    body.write(frame);
    qp_.sends.header().produced = index + 1;
    host_.context.ring_doorbell(qp_.qpn);
  }

  test::Host host_{0, kMr.end()};
  std::uint32_t key_ = host_.register_mr(kMr).key;
  test::Cq cq_ = host_.create_cq(64);
  test::Qp qp_ = host_.create_qp(abi::QpType::kRawPacket, cq_, 8);
  abi::CreateWq::Reply wq_ = host_.context.serve(abi::CreateWq{host_.pd, cq_.handle, {4, 1}});
  abi::Handle table_ =
      host_.context.serve(abi::CreateIndirectionTable{.log_size = 1, .wqs = {wq_.handle, wq_.handle}}).handle;
  abi::Handle rss_ =
      host_.context.serve(abi::CreateRssQp{host_.pd, table_, abi::Flags<abi::HashField>::from_bits(0x3C)})
          .handle;
  abi::Handle counters_ = host_.context.serve(abi::CreateFlowCounters{}).handle;
  std::vector<abi::Handle> flows_;
};

}  // namespace

void raw_packets(Bytes bytes) {
  Input input{bytes};
  RawRig rig;
  while (input.has_more()) rig.step(input);
}

}  // namespace rocemu::fuzz
