// How listings, plots and replay follow the analysis as it goes. What they are given lasts only for the call.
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
  /// Those of its first packet, with what only the last one has added.
  wire::TransportHeaders headers{};
  wire::Opcode last_opcode;
  /// The payload so far, or what a read or an atomic asks for.
  std::uint64_t length = 0;
  bool has_start = false;
  bool has_end = false;

  bool is_whole() const { return has_start && has_end; }
};

struct PacketAnnotation {
  /// Only for a packet of an RC or UC flow. For a response it counts in the flow of the request.
  std::optional<PsnPosition> position;
  bool is_duplicate = false;
  bool is_retransmission = false;
};

struct RequestEvent {
  enum class Order : std::uint8_t {
    /// Each position comes once as this, and in order.
    kNext,
    /// Beyond a gap.
    kAhead,
    kRepeat,
  };

  const Flow& flow;
  const CapturedPacket& packet;
  PsnPosition position = 0;
  Order order{};
  /// With `kNext`: the message, with this packet in it.
  const RdmaMessage* message = nullptr;
  /// It has come before as `kAhead`, and the responder has turned out to have it.
  bool is_late = false;
  bool is_violation = false;
};

struct ResponseEvent {
  /// That of the request.
  const Flow& flow;
  const CapturedPacket& packet;
  PsnPosition position = 0;
  /// Null if it is not known.
  const LoggedRequest* request = nullptr;
  /// The protocol allowed it only one MSN, and it has that.
  bool has_exact_msn = false;
  bool is_violation = false;
};

class Observer {
 public:
  virtual ~Observer() = default;

  /// Otherwise only MADs have their payload.
  virtual bool needs_payload() const { return false; }

  /// Each packet in the scope, in the order of the file, after its other events. The flow may be null.
  virtual void on_packet(const Flow* /*flow*/, const CapturedPacket& /*packet*/,
                         const PacketAnnotation& /*marks*/) {}
  virtual void on_request(const RequestEvent& /*request*/) {}
  /// At its end, or when the rest of it cannot come any more.
  virtual void on_message(const Flow& /*flow*/, const RdmaMessage& /*message*/) {}
  /// The flow's last request is a read, which takes other PSNs than was assumed before the MTU showed.
  virtual void on_read_resized(const Flow& /*flow*/, const LoggedRequest& /*read*/) {}
  virtual void on_response(const ResponseEvent& /*response*/) {}
  /// The flow's next request does not follow on from its last.
  virtual void on_discontinuity(const Flow& /*flow*/) {}
};

}  // namespace rocemu::analysis
