// A real device with one client, all inside the test: plain memory, and rings on the heap.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "emulator/core/device/context.hpp"
#include "emulator/fabric/port_pipeline.hpp"
#include "emulator/fabric/switch_plan.hpp"

namespace rocemu::test {

struct Range {
  std::uint64_t address = 0;
  std::uint64_t length = 0;

  std::uint64_t end() const { return address + length; }
  bool overlaps(const Range& other) const { return address < other.end() && other.address < end(); }
  bool operator==(const Range&) const = default;
};

/// Addresses are offsets into `bytes`.
class PlainMemory final : public memory::RangeAddressSpace {
 public:
  explicit PlainMemory(std::size_t size) : bytes(size) {}

  std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) override;
  std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) override;

  std::size_t gather(std::span<const memory::DmaRead> ops) override {
    ++accesses;
    return RangeAddressSpace::gather(ops);
  }
  std::size_t scatter(std::span<const memory::DmaWrite> ops) override {
    ++accesses;
    return RangeAddressSpace::scatter(ops);
  }

  bool is_gone() const override { return has_exited; }

  MutableBytes at(Range range) { return std::span{bytes}.subspan(range.address, range.length); }

  std::vector<std::byte> bytes;
  /// An access stops short at this range, as at an unmapped page.
  Range unreachable;
  /// An access to this range throws.
  Range forbidden;
  std::vector<Range> writes;
  /// In a daemon, each of these can be a system call.
  std::int64_t accesses = 0;
  bool has_exited = false;

 private:
  std::size_t reach(Range wanted) const;
};

struct Cq {
  abi::Handle handle{};
  abi::CqRing ring;
  std::uint32_t consumed = 0;

  std::optional<abi::Cqe> poll();
  void arm(abi::Arming arming) const;
};

struct ReceiveQueue {
  abi::Handle handle{};
  abi::ReceiveRing ring;
  std::uint32_t xrc_number = 0;

  void post(std::uint32_t tag, std::span<const abi::Sge> sges) const;
};

struct Qp {
  abi::QpType type{};
  abi::Handle handle{};
  wire::Qpn qpn{};
  abi::SendRing sends;
  ReceiveQueue receives;
};

class Host final : public device::Client {
 public:
  static constexpr abi::Flags<abi::Access> kAllAccess{abi::Access::kLocalWrite,  abi::Access::kRemoteWrite,
                                                      abi::Access::kRemoteRead,  abi::Access::kRemoteAtomic,
                                                      abi::Access::kFlushGlobal, abi::Access::kBind};
  static constexpr std::uint32_t kSges = 4;
  static constexpr std::uint32_t kInlineBytes = 640;

  /// Two hosts have the switch ports 0 and 1, and 2 and 3 as second ports. GID 0 is IPv4, and GID 1 is IPv6.
  static const fabric::SwitchPlan& network();
  /// A path leads between two first ports, or between two second ports.
  static abi::AddressVector path_to(std::size_t host_index, bool ipv6, std::uint8_t port = abi::kFirstPort);

  Host(std::size_t host_index, std::size_t memory_size, std::optional<wire::VlanTag> vlan = {},
       std::uint8_t ports = 1);
  /// The switch port, if there is one, must outlive the host.
  Host(device::DeviceConfig config, std::size_t memory_size, fabric::SwitchPort* switch_port = nullptr);
  /// The plan must outlive the device.
  static device::DeviceConfig config_for(const fabric::SwitchPlan& plan, std::size_t host_index,
                                         std::optional<wire::VlanTag> vlan = {});

  memory::AddressSpace& address_space() override { return memory; }
  std::unique_ptr<device::RingMemory> allocate_ring(std::size_t bytes) override;
  void deliver(abi::Handle /*channel*/, abi::Event event) override { events.push_back(event); }
  void explain_failure(wire::Qpn /*qpn*/, std::string_view reason) override { last_failure = reason; }

  /// For what the ports read as they go, such as the kind of recovery.
  void tune(const transport::Tuning& tuning) {
    for (device::Port& port : device.ports()) port.tuning = tuning;
  }
  void add_rule(std::string_view text) { rules.add(std::array{fabric::FaultRule::parse(text)}); }
  abi::RegisterMr::Reply register_mr(Range range, abi::Flags<abi::Access> access = kAllAccess);
  Cq create_cq(std::uint32_t depth);
  /// An SRQ that is given a CQ is an XRC SRQ.
  ReceiveQueue create_srq(std::uint32_t depth, const Cq* cq = nullptr);
  Qp create_qp(abi::QpType type, const Cq& cq, std::uint32_t depth, abi::Handle srq = abi::Handle::kNone);
  /// Takes the QP from RESET through each state up to `attributes.state`.
  void bring_up(const Qp& qp, const abi::QpAttributes& attributes);
  void move_to(const Qp& qp, abi::QpState state);
  void modify(const Qp& qp, transport::AttributeMask mask, const abi::QpAttributes& attributes) {
    context.serve(abi::ModifyQp{.qp = qp.handle, .mask = mask, .attributes = attributes});
  }
  abi::QpState state_of(const Qp& qp) const { return context.serve(abi::QueryQp{qp.handle}).state; }
  /// The body is SGEs, or inline data if the request says so. Returns the request's tag.
  std::uint32_t post_send(const Qp& qp, abi::SendWqeHeader request, Bytes body);

  fabric::PortPipeline& pipeline(std::uint8_t port = abi::kFirstPort) {
    return pipelines.at(port - abi::kFirstPort);
  }
  void receive(std::span<const Bytes> frames, Time now, std::uint8_t port = abi::kFirstPort) {
    pipeline(port).receive(frames, now);
  }
  /// Delivers the held frames that are due, and runs the device's timers.
  void expire(Time now);
  Time next_deadline() const;
  bool wants_to_transmit() const {
    return std::ranges::any_of(pipelines, &fabric::PortPipeline::wants_to_transmit);
  }
  /// One burst of at most `limit` frames.
  std::vector<std::vector<std::byte>> transmit(Time now, std::size_t limit = transport::kBurstSize,
                                               std::uint8_t port = abi::kFirstPort);

  PlainMemory memory;
  std::deque<abi::Event> events;
  std::string last_failure;
  fabric::RuleSet rules;
  device::Device device;
  std::deque<fabric::PortPipeline> pipelines;
  device::Context context;
  abi::Handle pd;

 private:
  abi::Handle xrc_domain();

  abi::Handle xrc_domain_{};
};

}  // namespace rocemu::test
