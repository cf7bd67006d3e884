// The tester as the connection manager at the other end, with rdma_cm's service IDs and IP header.
#pragma once

#include "emulator/conformance/case_run.hpp"

namespace rocemu::conformance {

class CmScript {
 public:
  explicit CmScript(CaseRun& run) : host{run.host()}, run_{run} {}

  /// A REQ for a port of the peer's. Its timeouts are so long that the peer repeats nothing unless a case
  /// shortens them.
  wire::ConnectRequest request(std::uint16_t port) const;
  wire::SidrRequest sidr_request(std::uint16_t port) const;
  /// Has the peer listen, and returns a REQ for that.
  wire::ConnectRequest request_for_listener() { return request(host.listen(abi::PortSpace::kTcp)); }
  /// Sends the REQ, and has the peer accept it.
  wire::ConnectReply get_reply(const wire::ConnectRequest& request);
  /// The whole exchange, with the peer as the passive side.
  wire::ConnectReply establish(const wire::ConnectRequest& request);
  /// The QP that these two messages have set up.
  static PeerQp passive_qp(const wire::ConnectRequest& request, const wire::ConnectReply& reply);

  /// Has the peer connect to the tester.
  wire::ConnectRequest get_request(Bytes private_data = {});
  wire::ConnectReply reply_to(const wire::ConnectRequest& request) const;
  static PeerQp active_qp(const wire::ConnectRequest& request, const wire::ConnectReply& reply);

  void send(const wire::CmMessage& message) { run_.frames.send({transaction, message}); }
  /// A peer may send an MRA whenever it needs more time, so this passes over those.
  std::optional<wire::Mad> next_message(Time deadline);
  /// A request sets `transaction`, and any other message must repeat it.
  template <typename Message>
  Message expect(Time delay = {}) {
    return std::get<Message>(expect_like({.message = Message{}}, delay).message);
  }
  void expect_silence(Time duration);

  PeerCmEvent expect_event(abi::CmEventType type);
  void expect_no_event();

  PeerHost& host;
  /// The transaction ID of the exchange that is under way.
  std::uint64_t transaction = 0x0123'4567'89AB'CDEF;
  /// The number of the peer's QP, as its host has reported it.
  wire::Qpn peer_qpn{};
  bool passes_over_replies = false;

 private:
  wire::Mad expect_like(const wire::Mad& model, Time delay);
  std::optional<PeerCmEvent> next_event();

  CaseRun& run_;
};

/// `area` must start with `data`. A CM message does not say how much of its private data is in use.
void expect_private_data(Bytes data, Bytes area);

}  // namespace rocemu::conformance
