// Rebuilds messages from consecutive requests, and checks their opcodes and lengths by the rules in
// wire/message_rules.hpp.
#pragma once

#include "emulator/capture/analysis/flow_checker.hpp"

namespace rocemu::analysis {

class MessageTracker {
 public:
  MessageTracker(Flow& flow, AnalysisContext& context) : flow_{flow}, context_{context} {}

  /// Takes the request that follows the last one, and notifies the observers. False for a violation.
  bool accept(const CapturedPacket& request, PsnPosition position, std::uint32_t span, Mtu mtu,
              bool is_late = false);
  /// Ends the open message. The next request may then be from anywhere in any message.
  void lose_track();
  /// Declares that the next request is the connection's first, which must start a message.
  void expect_start() { knows_boundary_ = true; }

  /// The message that has begun and not ended, or null.
  const RdmaMessage* in_progress() const {
    return message_.family != wire::Family::kUndefined ? &message_ : nullptr;
  }
  /// The most PSNs that a send or a write has taken so far.
  PsnPosition longest_message() const { return longest_message_; }

 private:
  /// What is remembered of the request before.
  struct Previous {
    std::uint64_t frame = 0;
    wire::Opcode opcode;
    bool ack_request = false;
    std::uint32_t payload_size = 0;
  };

  bool check_order(const CapturedPacket& request, Mtu mtu);
  bool check_length(const CapturedPacket& request, Mtu mtu);
  bool check_write_length(const CapturedPacket& request);
  bool blame_length(const CapturedPacket& request, const std::string& expected,
                    std::uint64_t related_frame = 0);
  void begin(const CapturedPacket& request, PsnPosition position);
  void extend(const CapturedPacket& request, PsnPosition end);
  void end();
  void note_region(const wire::TransportHeaders& headers);

  Flow& flow_;
  AnalysisContext& context_;
  RdmaMessage message_;
  /// The first packet of the message in progress was seen with its RETH.
  bool knows_length_ = false;
  /// It is known whether a message ends or goes on after `previous_`.
  bool knows_boundary_ = false;
  Previous previous_;
  PsnPosition longest_message_ = 1;
};

}  // namespace rocemu::analysis
