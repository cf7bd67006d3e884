// A real device with one client, all inside the test: plain memory, and rings on the heap.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "emulator/device/context.hpp"
#include "emulator/net/switch_plan.hpp"

namespace rocemu::test {

struct Range {
  std::uint64_t address = 0;
  std::uint64_t length = 0;

  std::uint64_t end() const { return address + length; }
  bool overlaps(const Range& other) const { return address < other.end() && other.address < end(); }
  bool operator==(const Range&) const = default;
};

/// Addresses are offsets into `bytes`.
class PlainMemory final : public memory::AddressSpace {
 public:
  explicit PlainMemory(std::size_t size) : bytes(size) {}

  std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) override;
  std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) override;

  bool is_gone() const override { return has_exited; }

  MutableBytes at(Range range) { return std::span{bytes}.subspan(range.address, range.length); }

  std::vector<std::byte> bytes;
  /// An access stops short at this range, as at an unmapped page.
  Range unreachable;
  /// An access to this range throws.
  Range forbidden;
  std::vector<Range> writes;
  bool has_exited = false;

 private:
  std::size_t reach(Range wanted) const;
};

struct Cq {
  abi::Handle handle{};
  abi::CompletionRing ring;
  std::uint32_t consumed = 0;

  std::optional<abi::Completion> poll();
  void arm(abi::Arming arming) const;
};

struct ReceiveQueue {
  abi::Handle handle{};
  abi::ReceiveRing ring;

  void post(std::uint32_t tag, std::span<const abi::Segment> segments) const;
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
  static constexpr abi::Flags<abi::Access> kAllAccess{abi::Access::kLocalWrite, abi::Access::kRemoteWrite,
                                                      abi::Access::kRemoteRead, abi::Access::kRemoteAtomic};
  static constexpr std::uint32_t kSegments = 4;
  static constexpr std::uint32_t kInlineBytes = 640;

  /// Two stations, whose GID 0 is IPv4 and GID 1 is IPv6.
  static const net::SwitchPlan& network();
  static abi::AddressVector path_to(std::size_t station, bool ipv6);

  Host(std::size_t station, std::size_t memory_size, std::optional<wire::VlanTag> vlan = {});

  memory::AddressSpace& address_space() override { return memory; }
  std::unique_ptr<device::RingMemory> allocate_ring(std::size_t bytes) override;
  void deliver(abi::Handle /*channel*/, abi::Event event) override { events.push_back(event); }
  void explain_failure(wire::Qpn /*qpn*/, std::string_view reason) override { last_failure = reason; }

  abi::RegisterRegion::Reply register_region(Range range, abi::Flags<abi::Access> access = kAllAccess);
  Cq create_cq(std::uint32_t depth);
  ReceiveQueue create_srq(std::uint32_t depth);
  Qp create_qp(abi::QpType type, const Cq& cq, std::uint32_t depth, abi::Handle srq = abi::Handle::kNone);
  /// Takes the QP from RESET through each state up to `attributes.state`.
  void bring_up(const Qp& qp, const abi::QpAttributes& attributes);
  void move_to(const Qp& qp, abi::QpState state);
  abi::QpState state_of(const Qp& qp) const { return context.serve(abi::QueryQp{qp.handle}).state; }
  /// The body is segments, or inline data if the request says so. Returns the request's tag.
  std::uint32_t post_send(const Qp& qp, abi::SendRequest request, Bytes body);

  /// One burst of at most `limit` frames.
  std::vector<std::vector<std::byte>> transmit(Time now, std::size_t limit = transport::kBurstSize);

  PlainMemory memory;
  std::deque<abi::Event> events;
  std::string last_failure;
  device::Device device;
  device::Context context;
  abi::Handle domain;
};

}  // namespace rocemu::test
