// Our own core as the peer of the conformance cases, in virtual time. Quirks turn it into other peers.
#pragma once

#include <map>

#include "emulator/conformance/cases.hpp"
#include "emulator/conformance/script_packet.hpp"
#include "tests/support/cm_user.hpp"

namespace rocemu::test {

using conformance::ScriptPacket;

class CorePeer;

/// Any of these may be empty.
struct Quirk {
  // Both may change the packet, and return false to drop it.
  std::function<bool(CorePeer&, ScriptPacket&)> arriving{};
  std::function<bool(CorePeer&, ScriptPacket&)> leaving{};
  std::function<void(conformance::PeerQpSettings&, conformance::PeerQp&)> setup{};
  std::function<void(conformance::PeerWork&)> work{};
  std::function<void(conformance::PeerCompletion&)> completion{};
  std::function<void(std::vector<std::byte>&)> frame{};
  /// How long each frame of the peer's is on its way.
  Time delay{};
};

class CorePeer final : public conformance::TestedPeer,
                       public conformance::PeerHost,
                       public conformance::TesterPort {
 public:
  static constexpr Range kBuffer{0x1000, 0x1'0000};
  static constexpr Time kPatience = std::chrono::seconds{2};

  explicit CorePeer(Quirk quirk = {}, bool is_ipv6 = false) : quirk_{std::move(quirk)}, is_ipv6_{is_ipv6} {}

  conformance::CaseResult run(const conformance::ConformanceCase& chosen) {
    return run_case(chosen, *this, *this, kPatience, 1);
  }

  // For quirks.
  wire::Psn expected_psn() const;
  bool is_duplicate(const ScriptPacket& request) const;
  bool is_ahead(const ScriptPacket& request) const;
  void emit(const ScriptPacket& packet);
  void emit_ack(wire::Psn psn, wire::Syndrome syndrome = {});
  MutableBytes memory(Range range) { return core_->host.memory.at(range); }
  std::uint32_t buffer_key() const { return core_->key; }
  /// The request that has arrived last, and the one that has left last, before any quirk.
  ScriptPacket last_in;
  ScriptPacket last_out;
  /// A quirk's own state. It is zero at the start of a case.
  std::uint32_t count = 0;

  const conformance::PeerTraits& traits() const override { return traits_; }
  conformance::PeerRegion reset() override;
  conformance::PeerQp create_qp(const conformance::PeerQpSettings& asked,
                                conformance::PeerQp proposal) override;
  PeerHost* host() override { return this; }

  void store(std::uint32_t offset, Bytes bytes) override;
  conformance::Payload load(conformance::PeerRange range) override;
  std::uint32_t register_mr(conformance::PeerRange range, conformance::AccessFlags access,
                            bool is_in_other_pd) override;
  std::uint32_t bind_mw(conformance::PeerRange range) override;
  void deregister_mr(std::uint32_t rkey) override;
  void post_receive(std::uint32_t id, conformance::PeerRange range) override;
  void post_send(const conformance::PeerWork& asked) override;
  std::optional<conformance::PeerCompletion> poll() override;
  std::uint16_t listen(abi::PortSpace port_space) override;
  wire::Qpn connect(std::uint16_t port, Bytes private_data) override;
  wire::Qpn accept(Bytes private_data) override;
  void reject(Bytes private_data) override;
  void disconnect() override;
  std::optional<conformance::PeerCmEvent> next_event() override;

  wire::Route route() const override;
  std::uint32_t mtu() const override { return wire::kMaxMtu; }
  bool reaches_peer() override { return true; }
  Time now() const override { return now_; }
  void send(Bytes frame) override;
  std::optional<conformance::TimedFrame> receive(Time deadline) override;

 private:
  /// Everything that a reset ends.
  struct Core {
    Host host{0, kBuffer.end() + 0x1000};
    CmUser cm{host};
    std::uint32_t key = host.register_mr(kBuffer).key;
    Cq cq = host.create_cq(128);
    /// Each request for a QP replaces this one.
    Qp qp = host.create_qp(abi::QpType::kRc, cq, 1);
    wire::Qpn tester_qpn{};
    std::map<std::uint32_t, abi::Handle> regions;
    /// The id of each send WQE, by its index in the ring.
    std::map<std::uint32_t, std::uint32_t> send_ids;
    rdmacm::Id* id = nullptr;
    bool is_datagram_service = false;
  };

  abi::CmParameters parameters_with(Bytes private_data) const;
  void collect();

  Quirk quirk_;
  bool is_ipv6_;
  conformance::PeerTraits traits_{.name = "our core", .mtus = {256, 512, 1024, 2048, 4096}, .reads = 16};
  std::unique_ptr<Core> core_;
  Time now_{};
  std::deque<conformance::TimedFrame> outbox_;
};

}  // namespace rocemu::test
