#include "tests/fuzz/rig.hpp"

#include "emulator/abi/errno_error.hpp"
#include "wire/crc32.hpp"

namespace rocemu::fuzz {

using enum abi::QpType;

Rig::Rig(std::size_t peer, std::byte stale) : peer_{peer}, stale_{stale} {
  host.memory.forbidden = {0, kMr.address};
  // The QPs are connected in pairs: 0 with 1, 2 with 3, and so on.
  for (const abi::QpType type : {kRc, kRc, kUc, kUc, kUd, kUd, kXrcSend, kXrcReceive})
    qps_.push_back(host.create_qp(type, cq, 8));
  for (std::size_t index = 0; index < qps_.size(); ++index) connect(index);
}

void Rig::connect(std::size_t index) {
  const test::Qp& qp = qps_.at(index);
  host.bring_up(qp,
                {.state = qp.type == kXrcReceive ? abi::QpState::kReadyToReceive : abi::QpState::kReadyToSend,
                 .access = test::Host::kAllAccess,
                 .qkey = kQkey,
                 .path = test::Host::path_to(peer_, index % 4 >= 2),
                 .path_mtu = kMtu,
                 .remote_qpn = raw(qps_.at(index ^ 1U).qpn),
                 .receive_psn = kFirstPsn,
                 .send_psn = kFirstPsn,
                 .timeout = 8,
                 .retry_count = 3,
                 .rnr_retry = 3,
                 .initiator_depth = 2,
                 .responder_resources = 2});
}

std::uint64_t Rig::some_address(Input& input) {
  return input.likely<std::uint64_t>(
      {kMr.address, kMr.address + 1, kMr.end() - kMtu, kMr.end() - 8, kMr.address - 1, ~0ULL - 7});
}

std::uint32_t Rig::some_length(Input& input) {
  return input.likely({8, 0, 1, kMtu, kMtu + 3, 3 * kMtu, 4096});
}

abi::Sge Rig::some_sge(Input& input) const {
  return {some_address(input), some_length(input), some_key(input)};
}

void Rig::post_send(Input& input) {
  const test::Qp& qp = some_qp(input);
  if (qp.sends.capacity() == 0) return;
  abi::SendWqeHeader request{
      .opcode =
          abi::SendOpcode{input.likely<std::uint8_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 14, 15, 64, 65, 66})},
      .flags = std::bit_cast<abi::Flags<abi::SendFlag>>(input.ConsumeIntegral<std::uint8_t>()),
      .immediate = some_key(input),
      .rkey = some_key(input),
      .remote_address = some_address(input),
      .remote_qpn = qp.type == kUd ? raw(some_qp(input).qpn) : srq.xrc_number,
      .remote_qkey = kQkey,
      .destination = test::Host::path_to(peer_, input.flag())};
  if (request.opcode == abi::SendOpcode::kBind)
    request.binding = {some_length(input), some_key(input), input.below(64)};
  if (request.opcode == abi::SendOpcode::kFlush) request.flush = {some_length(input), 1, 0};
  std::vector<abi::Sge> sges(input.below(3));
  for (abi::Sge& sge : sges) sge = some_sge(input);
  host.post_send(qp, request, std::as_bytes(std::span{sges}));
}

void Rig::post_receive(Input& input) {
  const test::Qp& qp = some_qp(input);
  std::vector<abi::Sge> sges(input.below(3));
  for (abi::Sge& sge : sges) sge = some_sge(input);
  (qp.receives.ring.capacity() == 0 ? srq : qp.receives).post(0, sges);
  host.context.ring_doorbell(qp.qpn);
}

void Rig::transmit() {
  constexpr std::size_t kBurst = 4;
  std::array<std::array<std::byte, wire::kMaxFrameSize>, kBurst> storage;
  std::array<MutableBytes, kBurst> buffers;
  for (std::size_t index = 0; index < kBurst; ++index) {
    std::memset(storage.at(index).data(), std::to_integer<int>(stale_), wire::kMaxFrameSize);
    buffers.at(index) = storage.at(index);
  }
  const std::size_t count = host.pipeline().transmit(buffers, now_);
  std::vector<Bytes> sent(buffers.begin(), buffers.begin() + static_cast<std::ptrdiff_t>(count));
  std::erase_if(sent, [](Bytes frame) { return frame.empty(); });
  for (const Bytes frame : sent) {
    // A frame that ends in its own CRC would leave no trace in another.
    checksum_ = wire::crc32(checksum_, frame.first(frame.size() - 4));
    wire::Packet packet;
    insist(host.rules.has_packet_rules() || !parse(frame, packet), "it has sent a malformed frame");
  }
  if (peer_ == 0) host.receive(sent, now_);
}

void Rig::step(Input& input) {
  switch (input.below(8)) {
    case 0: return post_send(input);
    case 1: return post_receive(input);
    case 2: now_ += input.pause(); return host.expire(now_);
    case 3: {
      const std::size_t index = input.below(qps_.size());
      host.move_to(qps_.at(index), abi::QpState::kReset);
      try {
        connect(index);
      } catch (const abi::ErrnoError&) {
        insist(host.state_of(qps_.at(index)) != abi::QpState::kReadyToSend,
               "a refusal has changed the state");
      }
      return;
    }
    case 4: cq.poll(); return;
    default: return transmit();
  }
}

}  // namespace rocemu::fuzz
