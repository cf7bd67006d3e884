// How listings, plots and replay follow the analysis as it goes. The arguments of an event are valid only
// during the call.
#pragma once

#include "emulator/capture/analysis/request_log.hpp"

namespace rocemu::analysis {

/// A send, write, read or atomic.
struct RdmaMessage {
  wire::Family family = wire::Family::kUndefined;
  std::uint64_t first_frame = 0;
  std::uint64_t last_frame = 0;
  Time time{};
  PsnPosition first = 0;
  PsnPosition end = 0;
  /// The headers of the first packet, with the immediate or IETH of the last.
  wire::TransportHeaders headers{};
  wire::Opcode last_opcode;
  /// The payload so far, or what a read or an atomic asks for.
  std::uint64_t length = 0;
  bool has_start = false;
  bool has_end = false;

  bool is_whole() const { return has_start && has_end; }
};

/// What the analysis has made of one packet.
struct PacketAnnotation {
  /// Only packets of RC and UC flows have a position. A response's counts in the flow of its request.
  std::optional<PsnPosition> position;
  bool is_duplicate = false;
  bool is_retransmission = false;
};

struct RequestEvent {
  enum class Order : std::uint8_t {
    /// The request is accepted. This happens once for each position, and in order.
    kNext,
    /// The request lies beyond a gap.
    kAhead,
    kRepeat,
  };

  const Flow& flow;
  const CapturedPacket& packet;
  PsnPosition position = 0;
  Order order{};
  /// With `kNext`: the message, with this packet in it.
  const RdmaMessage* message = nullptr;
  /// The request has come before as `kAhead`, and the responder has turned out to have it.
  bool is_late = false;
  bool is_violation = false;
};

struct ResponseEvent {
  /// The flow of the request.
  const Flow& flow;
  const CapturedPacket& packet;
  PsnPosition position = 0;
  /// The request that it answers, or null if that is not known.
  const LoggedRequest* request = nullptr;
  /// The protocol allowed the response only one MSN, and it has that one.
  bool has_exact_msn = false;
  bool is_violation = false;
};

class Observer {
 public:
  virtual ~Observer() = default;

  /// Unless an observer needs it, only MADs keep their payload.
  virtual bool needs_payload() const { return false; }

  /// Called for each selected packet in the order of the file, after its other events. The flow may be null.
  virtual void on_packet(const Flow* /*flow*/, const CapturedPacket& /*packet*/,
                         const PacketAnnotation& /*marks*/) {}
  virtual void on_request(const RequestEvent& /*request*/) {}
  /// Called when a message ends, or when the rest of it cannot come any more.
  virtual void on_message(const Flow& /*flow*/, const RdmaMessage& /*message*/) {}
  /// The flow's last request is a read, which takes other PSNs than was assumed before the MTU showed.
  virtual void on_read_resized(const Flow& /*flow*/, const LoggedRequest& /*read*/) {}
  virtual void on_response(const ResponseEvent& /*response*/) {}
  /// The flow's next request does not follow on from its last.
  virtual void on_discontinuity(const Flow& /*flow*/) {}
};

}  // namespace rocemu::analysis
