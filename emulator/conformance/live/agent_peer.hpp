// A peer whose host runs `rocemu-agent`, or anything else that speaks the protocol of
// docs/reference/agent.md.
#pragma once

#include "emulator/conformance/live/agent_connection.hpp"
#include "emulator/conformance/peer.hpp"

namespace rocemu::conformance {

inline constexpr std::uint16_t kDefaultAgentPort = 18791;

class AgentPeer final : public TestedPeer, private PeerHost {
 public:
  /// Throws if the agent has no device with the route's destination.
  AgentPeer(AgentConnection connection, const wire::Route& route);

  const PeerTraits& traits() const override { return traits_; }
  PeerRegion reset() override;
  PeerQp create_qp(const PeerQpSettings& settings, PeerQp proposal) override;
  PeerHost* host() override { return this; }

 private:
  void store(std::uint32_t offset, Bytes bytes) override;
  Payload load(PeerRange range) override;
  std::uint32_t register_mr(PeerRange range, AccessFlags access, bool is_in_other_pd) override;
  std::uint32_t bind_mw(PeerRange range) override;
  void deregister_mr(std::uint32_t rkey) override;
  void post_receive(std::uint32_t id, PeerRange range) override;
  void post_send(const PeerWork& work) override;
  std::optional<PeerCompletion> poll() override;
  std::uint16_t listen(abi::PortSpace port_space) override;
  wire::Qpn connect(std::uint16_t port, Bytes private_data) override;
  wire::Qpn accept(Bytes private_data) override;
  void reject(Bytes private_data) override;
  void disconnect() override;
  std::optional<PeerCmEvent> next_event() override;

  /// Calls something that no agent may refuse.
  Json call_or_give_up(const Json& request);
  // These complain of an answer that lacks the field, or has a wrong value in it.
  template <typename Number>
  Number number_in(const Json& answer, const char* field) const;
  Payload bytes_in(const Json& answer, const char* field) const;

  AgentConnection connection_;
  PeerTraits traits_;
};

}  // namespace rocemu::conformance
