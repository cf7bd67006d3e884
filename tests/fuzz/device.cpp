// Frames, ring contents and fault rules, into a device with live QPs.
#include "tests/fuzz/rig.hpp"
#include "tests/support/frames.hpp"

namespace rocemu::fuzz {
namespace {

Frame some_frame(const Rig& rig, Input& input) {
  const auto& ports = test::Host::network().ports();
  const bool is_v6 = input.flag();
  const wire::Route route{.source_mac = ports[1].mac,
                          .destination_mac = ports[0].mac,
                          .source = is_v6 ? ports[1].ips.back() : ports[1].ips.front(),
                          .destination = is_v6 ? ports[0].ips.back() : ports[0].ips.front(),
                          .hop_limit = 64};
  const std::uint64_t address = Rig::some_address(input);
  const std::uint32_t key = rig.some_key(input);
  const wire::TransportHeaders headers{
      .bth = {.opcode = wire::Opcode{input.ConsumeIntegral<std::uint8_t>()},
              .dest_qp = rig.some_qp(input).qpn,
              .ack_request = input.flag(),
              .psn = wire::Psn{(Rig::kFirstPsn + input.likely({0, 1, 2, 3, 4, 5, 6, 7})) & 0xFF'FFFFU}},
      .xrceth = {rig.srq.xrc_number},
      .deth = {Rig::kQkey},
      .feth = {.placement = wire::Feth::kGlobal},
      .reth = {address, key, Rig::some_length(input)},
      .atomic = {address, key},
      .aeth = {std::bit_cast<wire::Syndrome>(input.ConsumeIntegral<std::uint8_t>())},
      .ieth = {key}};
  Frame frame = test::build_frame(route, headers, Frame(Rig::some_length(input) % 4097, std::byte{1}));
  input.damage(frame);
  return frame;
}

template <typename Head>
void scribble(const abi::Ring<Head>& ring, Input& input) {
  if (ring.capacity() == 0) return;
  const std::uint32_t index = ring.header().produced - input.below(2);
  if (input.flag())
    input.spoil({ring.body(index).data() - sizeof(Head),
                 sizeof(Head) + std::min<std::size_t>(ring.body(index).size(), 64)});
  if (input.flag()) ring.header().produced += input.likely({1, 2, 8, 9, ~0U});
  if (input.flag()) input.spoil(std::as_writable_bytes(std::span{&ring.header(), 1}));
}

}  // namespace

void frames(Bytes bytes) {
  play_on_rig(bytes, 1, [](Rig& rig, Input& input) {
    // A wrong ICRC is accepted, or no damaged frame would get any further.
    rig.host.device.port().tuning = {.icrc = transport::IcrcMode::kCount, .uses_dcqcn = input.flag()};
    while (input.has_more()) input.flag() ? rig.step(input) : rig.receive(some_frame(rig, input));
  });
}

void rings(Bytes bytes) {
  play_on_rig(bytes, 0, [](Rig& rig, Input& input) {
    while (input.has_more()) {
      const test::Qp& qp = rig.some_qp(input);
      switch (input.below(12)) {
        case 0: scribble(qp.sends, input); break;
        case 1: scribble(qp.receives.ring, input); break;
        case 2: scribble(rig.srq.ring, input); break;
        case 3: scribble(rig.cq.ring, input); break;
        case 4:
          rig.host.context.ring_doorbell(wire::Qpn{input.likely({raw(qp.qpn)}) % abi::kQpNumberLimit});
          break;
        default: rig.step(input);
      }
    }
  });
}

void rules(Bytes bytes) {
  Input input{bytes};
  std::vector<fabric::FaultRule> parsed;
  try {
    for (unsigned count = 1 + input.below(3); count > 0; --count)
      parsed.push_back(fabric::FaultRule::parse(input.ConsumeRandomLengthString()));
  } catch (const std::invalid_argument& error) {
    insist(*error.what() != '\0', "a rule is refused without a reason");
    if (parsed.empty()) return;
  }
  Rig rig{0, {}};
  rig.host.rules.add(parsed);
  while (input.has_more()) rig.step(input);
}

}  // namespace rocemu::fuzz
