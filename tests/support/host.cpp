#include "tests/support/host.hpp"

#include <random>
#include <stdexcept>

namespace rocemu::test {
namespace {

class HeapRing final : public device::RingMemory {
 public:
  explicit HeapRing(std::size_t bytes) : lines_((bytes / abi::kCacheLine) + 1) {}

  std::byte* data() const override { return lines_.front().bytes.data(); }
  /// With no arenas, a location is just the address.
  abi::RingLocation location() const override { return {.offset = reinterpret_cast<std::uintptr_t>(data())}; }

 private:
  struct alignas(abi::kCacheLine) Line {
    std::array<std::byte, abi::kCacheLine> bytes;
  };
  mutable std::vector<Line> lines_;
};

std::byte* memory_at(abi::RingLocation location) { return std::bit_cast<std::byte*>(location.offset); }

}  // namespace

std::size_t PlainMemory::reach(Range wanted) const {
  if (wanted.end() > bytes.size() || wanted.overlaps(forbidden))
    throw std::logic_error{"the device touched forbidden memory"};
  if (!wanted.overlaps(unreachable)) return wanted.length;
  return std::max(unreachable.address, wanted.address) - wanted.address;
}

std::size_t PlainMemory::read(std::uint64_t address, std::span<const MutableBytes> pieces) {
  const Range range{address, reach({address, memory::total_size(pieces)})};
  wire::Reader in{at(range)};
  for (const MutableBytes piece : pieces)
    copy_bytes(in.take(std::min(piece.size(), in.rest().size())), piece);
  return range.length;
}

std::size_t PlainMemory::write(std::uint64_t address, std::span<const Bytes> pieces) {
  const Range range{address, reach({address, memory::total_size(pieces)})};
  MutableBytes rest = at(range);
  for (const Bytes piece : pieces) {
    const Bytes part = piece.first(std::min(piece.size(), rest.size()));
    copy_bytes(part, rest);
    rest = rest.subspan(part.size());
  }
  writes.push_back(range);
  return range.length;
}

std::optional<abi::Cqe> Cq::poll() {
  if (ring.header().produced == consumed) return std::nullopt;
  const abi::Cqe completion = ring.load(consumed);
  ring.header().consumed = ++consumed;
  return completion;
}

void Cq::arm(abi::Arming arming) const {
  ring.header().arm = {.arming = arming, .from = ring.header().produced};
}

void ReceiveQueue::post(std::uint32_t tag, std::span<const abi::Sge> sges) const {
  const std::uint32_t index = ring.header().produced;
  ring.store(index, {.tag = tag, .num_sge = static_cast<std::uint32_t>(sges.size())});
  copy_bytes(std::as_bytes(sges), ring.body(index));
  ring.header().produced = index + 1;
}

const fabric::SwitchPlan& Host::network() {
  static const fabric::SwitchPlan plan{2, abi::kMaxPorts};
  return plan;
}

abi::AddressVector Host::path_to(std::size_t host_index, bool ipv6, std::uint8_t port) {
  const fabric::SwitchPlan::Addresses& peer =
      network().ports().at(host_index + (port == abi::kFirstPort ? 0 : 2));
  return {.destination = (ipv6 ? peer.ips.back() : peer.ips.front()).gid,
          .source_index = static_cast<std::uint8_t>(ipv6 ? 1 : 0),
          .port = port};
}

device::DeviceConfig Host::config_for(const fabric::SwitchPlan& plan, std::size_t host_index,
                                      std::optional<wire::VlanTag> vlan) {
  const fabric::SwitchPlan::Addresses& self = plan.ports().at(host_index);
  return {.name = "test" + std::to_string(host_index),
          .port = {{.mac = self.mac,
                    .vlan = vlan,
                    .gids = self.ips,
                    .find_neighbour = std::bind_front(&fabric::SwitchPlan::find_neighbour, &plan)}},
          .random = [random =
                         std::mt19937{host_index}]() mutable { return static_cast<std::uint32_t>(random()); },
          .first_qpn = static_cast<std::uint32_t>(0x100 * (host_index + 1))};
}

Host::Host(std::size_t host_index, std::size_t memory_size, std::optional<wire::VlanTag> vlan,
           std::uint8_t ports)
    : Host{config_for(network(), host_index, vlan), memory_size} {
  if (ports > 1)
    pipelines.emplace_back(device, device.add_port(config_for(network(), host_index + 2, vlan).port), rules,
                           nullptr);
}

Host::Host(device::DeviceConfig config, std::size_t memory_size, fabric::SwitchPort* switch_port)
    : memory{memory_size},
      rules{1, [](const wire::IpAddress& address) { return fabric::Endpoint{.address = address}; }},
      device{std::move(config)},
      context{device, *this},
      pd{context.serve(abi::AllocPd{}).handle} {
  pipelines.emplace_back(device, device.port(), rules, switch_port);
}

void Host::expire(Time now) {
  for (fabric::PortPipeline& each : pipelines) each.deliver_due_frames(now);
  device.expire(now);
}

Time Host::next_deadline() const {
  Time deadline = device.next_deadline();
  for (const fabric::PortPipeline& each : pipelines) deadline = std::min(deadline, each.next_deadline());
  return deadline;
}

abi::Handle Host::xrc_domain() {
  if (xrc_domain_ == abi::Handle::kNone)
    xrc_domain_ = context.serve(abi::OpenXrcDomain{.may_create = 1}).handle;
  return xrc_domain_;
}

std::unique_ptr<device::RingMemory> Host::allocate_ring(std::size_t bytes) {
  return std::make_unique<HeapRing>(bytes);
}

abi::RegisterMr::Reply Host::register_mr(Range range, abi::Flags<abi::Access> access) {
  return context.serve(abi::RegisterMr{
      .pd = pd, .access = access, .address = range.address, .length = range.length, .iova = range.address});
}

Cq Host::create_cq(std::uint32_t depth) {
  const auto reply =
      context.serve(abi::CreateCq{.depth = depth, .channel = context.serve(abi::CreateChannel{}).handle});
  return {.handle = reply.handle, .ring = {memory_at(reply.ring), abi::cq_ring_shape(reply.depth)}};
}

ReceiveQueue Host::create_srq(std::uint32_t depth, const Cq* cq) {
  abi::CreateSrq request{.pd = pd, .size = {depth, kSges}};
  if (cq != nullptr) {
    request.xrc_domain = xrc_domain();
    request.cq = cq->handle;
  }
  const auto reply = context.serve(request);
  return {.handle = reply.handle,
          .ring = {memory_at(reply.ring), abi::receive_ring_shape(reply.size)},
          .xrc_number = reply.xrc_number};
}

Qp Host::create_qp(abi::QpType type, const Cq& cq, std::uint32_t depth, abi::Handle srq) {
  const auto reply = context.serve(
      abi::CreateQp{.type = type,
                    .pd = pd,
                    .send_cq = cq.handle,
                    .receive_cq = cq.handle,
                    .srq = srq,
                    .capacity = {.send = {depth, kSges},
                                 .receive = {depth, kSges},
                                 .inline_bytes = kInlineBytes,
                                 .tso_header_bytes = is_raw(type) ? abi::kMaxTsoHeader : 0},
                    .xrc_domain = type == abi::QpType::kXrcReceive ? xrc_domain() : abi::Handle::kNone});
  return {
      .type = type,
      .handle = reply.handle,
      .qpn = wire::Qpn{reply.qpn},
      .sends = {memory_at(reply.send_ring), abi::send_ring_shape(reply.capacity)},
      .receives = {.ring = {memory_at(reply.receive_ring), abi::receive_ring_shape(reply.capacity.receive)}}};
}

void Host::bring_up(const Qp& qp, const abi::QpAttributes& attributes) {
  for (const abi::QpState state :
       {abi::QpState::kInit, abi::QpState::kReadyToReceive, abi::QpState::kReadyToSend}) {
    if (state > attributes.state) return;
    const transport::AttributeMask mask = transport::required_attributes(qp.type, state_of(qp), state);
    abi::ModifyQp request{.qp = qp.handle, .mask = mask, .attributes = attributes};
    request.attributes.state = state;
    request.attributes.port = abi::kFirstPort;
    context.serve(request);
  }
}

void Host::move_to(const Qp& qp, abi::QpState state) {
  context.serve(
      abi::ModifyQp{.qp = qp.handle, .mask = {abi::QpAttribute::kState}, .attributes = {.state = state}});
}

std::uint32_t Host::post_send(const Qp& qp, abi::SendWqeHeader request, Bytes body) {
  if (request.flags.has(abi::SendFlag::kInline)) {
    request.inline_length = static_cast<std::uint32_t>(body.size());
  } else {
    request.num_sge = static_cast<std::uint16_t>(body.size() / sizeof(abi::Sge));
  }
  const std::uint32_t index = qp.sends.header().produced;
  qp.sends.store(index, request);
  copy_bytes(body, qp.sends.body(index));
  qp.sends.header().produced = index + 1;
  context.ring_doorbell(qp.qpn);
  return index;
}

std::vector<std::vector<std::byte>> Host::transmit(Time now, std::size_t limit, std::uint8_t port) {
  // Never cleared, so that a frame which carries stale bytes shows them.
  static std::vector<std::byte> storage(transport::kBurstSize * wire::kMaxFrameSize, std::byte{0xEE});
  std::vector<MutableBytes> buffers(limit);
  for (std::size_t i = 0; i < limit; ++i)
    buffers[i] = std::span{storage}.subspan(i * wire::kMaxFrameSize, wire::kMaxFrameSize);
  buffers.resize(pipeline(port).transmit(buffers, now));
  std::erase_if(buffers, [](MutableBytes frame) { return frame.empty(); });

  std::vector<std::vector<std::byte>> frames;
  frames.reserve(buffers.size());
  for (const MutableBytes frame : buffers) frames.emplace_back(frame.begin(), frame.end());
  return frames;
}

}  // namespace rocemu::test
