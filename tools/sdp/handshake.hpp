// Sets up an SDP connection through rdma_cm, with a Hello in the REQ and a HelloAck in the REP.
#pragma once

#include "tools/sdp/endpoint.hpp"

namespace rocemu::clients::sdp {

struct HandshakeSettings {
  StreamSettings stream;
  /// The exponent of the QP's ACK timeout, if it is not left to rdma_cm.
  std::optional<std::uint8_t> ack_timeout;
  std::chrono::seconds timeout{};
};

/// The time, as the stream takes it.
inline Time stream_time() { return Clock::now().time_since_epoch(); }

class SdpHandshake {
 public:
  explicit SdpHandshake(const HandshakeSettings& settings);

  // Both return an endpoint whose stream has started. It must be destroyed before this object.
  /// Waits for one peer, for any length of time.
  std::unique_ptr<SdpEndpoint> accept(const Address& local);
  std::unique_ptr<SdpEndpoint> connect(const std::optional<Address>& local, const Address& remote);

  /// The channel that has the connection's later events.
  CmEventChannel& channel() { return channel_; }

 private:
  /// Throws `StreamError`, which starts with `doing`, if another event comes or none.
  AckedCmEvent await(rdma_cm_event_type type, Clock::time_point deadline, std::string_view doing);
  void set_ack_timeout(rdma_cm_id* id) const;

  HandshakeSettings settings_;
  CmEventChannel channel_;
};

}  // namespace rocemu::clients::sdp
