#include "emulator/capture/replay/bare_qp.hpp"

#include <limits>

namespace rocemu::replay {
namespace {

constexpr abi::Flags<abi::Access> kAllAccess{abi::Access::kLocalWrite,  abi::Access::kRemoteWrite,
                                             abi::Access::kRemoteRead,  abi::Access::kRemoteAtomic,
                                             abi::Access::kFlushGlobal, abi::Access::kFlushPersistent};
constexpr abi::QpCapacity kCapacity{.send = {1, 1}, .receive = {1, 1}};
/// A failure can complete a send and a receive at once.
constexpr std::uint32_t kCompletions = 2;
/// Every bare QP is its own peer as far as addresses go.
constexpr wire::IpAddress kOwnAddress = wire::IpAddress::from_halves(0, 1);

}  // namespace

OpenPd::OpenPd(memory::KeyTable& keys, memory::AddressSpace& space)
    : pd_{std::make_shared<memory::Pd>(keys)},
      registration_{keys,
                    {.pd = pd_,
                     .access = kAllAccess,
                     .length = std::numeric_limits<std::uint64_t>::max(),
                     .space = &space}} {}

BareDevice::BareDevice(memory::AddressSpace& target)
    : keys{[next = 0U]() mutable { return next += 0x100; }},
      target_pd{keys, target},
      scratch_pd{keys, scratch},
      port{{.gids = {kOwnAddress},
            .find_neighbour = [](const wire::IpAddress& /*address*/) { return wire::MacAddress{}; }}},
      frames(transport::kBurstSize * wire::kMaxFrameSize) {}

BareQp::BareQp(BareDevice& device, abi::QpType type, const OpenPd& pd)
    : device_{device},
      sends_{memory_[0].data(), abi::send_ring_shape(kCapacity)},
      receives_{memory_[1].data(), abi::receive_ring_shape(kCapacity.receive)},
      completions_{memory_[2].data(), abi::cq_ring_shape(kCompletions)},
      cq_{{.ring = completions_,
           .depth = kCompletions,
           .events = *this,
           .moderation_timers = device.moderation_timers,
           .overrun_cqs = device.overrun_cqs,
           .counters = device.port.counters}},
      receive_queue_{receives_, 1, device.scratch_pd.get()},
      qp_{{.identity = {.type = type, .capacity = kCapacity, .events = *this},
           .sq = {.ring = sends_, .cq = &cq_, .pd = &pd.get()},
           // A QP on an SRQ gives no credits, which would tell of receives that the capture cannot show.
           .rq = {{.queue = &receive_queue_, .cq = &cq_, .pd = &pd.get()}, /*is_shared=*/true},
           .ports = device.ports,
           .limits = device.limits,
           .first_requests = *this}} {
  static_assert(abi::send_ring_shape(kCapacity).bytes() <= sizeof(RingMemory));
}

void BareQp::restart(const Start& start) {
  using enum abi::QpState;
  abi::QpAttributes attributes{.access = kAllAccess,
                               .path = {.destination = kOwnAddress.gid},
                               .path_mtu = start.mtu,
                               .receive_psn = start.psn.raw(),
                               .send_psn = start.psn.raw(),
                               .port = abi::kFirstPort,
                               .retry_count = 7,
                               .rnr_retry = 7,
                               .initiator_depth = 1,
                               .responder_resources = start.responder_resources};
  for (const abi::QpState state : {kReset, kInit, kReadyToReceive, kReadyToSend}) {
    const abi::QpState from = qp_.context().attributes.state;
    attributes.state = state;
    qp_.modify(transport::required_attributes(qp_.context().type, from, state), attributes);
  }
  take_completion();
}

template <typename Head>
void BareQp::post(const abi::Ring<Head>& ring, const Head& head, std::uint32_t length) {
  const abi::Sge buffer{.length = length, .key = device_.scratch_pd.key()};
  ring.store(0, head);
  copy_bytes(std::as_bytes(std::span{&buffer, 1}), ring.body(0));
  ++ring.header().produced;
}

void BareQp::post_send(abi::SendWqeHeader request, std::uint32_t length) {
  request.flags.set(abi::SendFlag::kSignalled);
  request.num_sge = 1;
  post(sends_, request, length);
}

void BareQp::receive(const wire::TransportHeaders& headers, Bytes payload, Time now) {
  if (!headers.bth.opcode.is_response() && receive_queue_.available() == 0)
    post(receives_, abi::RecvWqeHeader{.num_sge = 1}, wire::kMaxMessageSize);
  wire::Packet packet{.route = qp_.context().path.route(), .headers = headers, .payload = payload};
  packet.headers.bth.pkey = wire::kDefaultPkey;
  qp_.receive(packet, device_.port, now);
  qp_.end_burst();
}

void BareQp::transmit(Time now, const std::function<void(const wire::Packet&)>& on_packet) {
  if (qp_.deadline() != kNever) qp_.expire();
  for (std::size_t count = transport::kBurstSize; count == transport::kBurstSize;) {
    std::array<MutableBytes, transport::kBurstSize> buffers;
    for (std::size_t index = 0; index < buffers.size(); ++index)
      buffers.at(index) =
          MutableBytes{device_.frames}.subspan(index * wire::kMaxFrameSize, wire::kMaxFrameSize);
    transport::FrameBatch batch{buffers};
    qp_.transmit(batch, now);
    count = batch.size();
    wire::Packet packet;
    for (const Bytes frame : std::span{buffers}.first(count)) {
      if (!parse(frame, packet)) on_packet(packet);
    }
  }
}

std::optional<abi::Cqe> BareQp::take_completion() {
  abi::RingHeader& header = completions_.header();
  const std::uint32_t produced = header.produced;
  if (header.consumed.exchange(produced) == produced) return std::nullopt;
  return completions_.load(produced - 1);
}

}  // namespace rocemu::replay
