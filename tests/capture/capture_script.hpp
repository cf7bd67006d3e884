// Captures for the analysis: those of Linux soft-RoCE, and those that a test writes packet by packet.
#pragma once

#include "tests/support/frames.hpp"
#include "tests/support/recording.hpp"
#include "tests/support/test.hpp"

namespace rocemu::test {

using analysis::Kind;
using analysis::Severity;
using Frames = std::vector<std::uint64_t>;

inline Recording soft_roce(const std::string& name) {
  return read_recording(std::filesystem::path{ROCEMU_TEST_CAPTURES} / (name + ".pcap"));
}

inline std::vector<std::string> soft_roce_names() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator{ROCEMU_TEST_CAPTURES}) {
    if (file.path().extension() == ".pcap") names.push_back(file.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

/// One RC connection from 192.0.2.1 to 192.0.2.2. Each call adds a frame, 10 us after the last.
class CaptureScript {
 public:
  static constexpr std::uint32_t kMtu = 256;
  static constexpr std::uint64_t kAddress = 0x7000'0000;
  static constexpr std::uint32_t kRkey = 0x1234;

  struct Ends {
    std::uint32_t requester_qp = 0x11;
    std::uint32_t responder_qp = 0x22;
    std::uint16_t udp_port = 0xC000;
    /// Set if the responder has a UDP port of its own.
    std::optional<std::uint16_t> responder_udp_port{};
  };

  static std::uint16_t folded_port(std::uint32_t one_qp, std::uint32_t other_qp) {
    return wire::source_port_for(default_flow_label(wire::Qpn{one_qp}, wire::Qpn{other_qp}));
  }

  CaptureScript(Recording& recording, Ends ends) : recording_{recording}, ends_{ends} {}
  explicit CaptureScript(Recording& recording) : CaptureScript{recording, {}} {}

  CaptureScript& send(std::uint32_t psn, wire::Operation operation = wire::Operation::kSendOnly,
                      std::size_t size = 8) {
    return add({.bth = bth(operation, psn)}, std::vector<std::byte>(size));
  }
  CaptureScript& write(std::uint32_t psn, std::byte fill, std::uint64_t offset = 0) {
    return add({.bth = bth(wire::Operation::kWriteOnly, psn), .reth = {kAddress + offset, kRkey, 8}},
               std::vector(8, fill));
  }
  CaptureScript& read(std::uint32_t psn, std::uint64_t offset = 0) {
    return add({.bth = bth(wire::Operation::kReadRequest, psn), .reth = {kAddress + offset, kRkey, 8}}, {});
  }
  CaptureScript& fetch_add(std::uint32_t psn, std::uint64_t operand) {
    return add({.bth = bth(wire::Operation::kFetchAdd, psn), .atomic = {kAddress, kRkey, operand}}, {});
  }
  CaptureScript& ack(std::uint32_t psn, std::uint32_t msn, wire::Syndrome syndrome = {}) {
    return add({.bth = bth(wire::Operation::kAcknowledge, psn), .aeth = {syndrome, msn}}, {});
  }
  CaptureScript& nak(std::uint32_t psn, std::uint32_t msn,
                     wire::NakCode code = wire::NakCode::kSequenceError) {
    return ack(psn, msn, wire::Syndrome::nak(code));
  }
  CaptureScript& read_response(std::uint32_t psn, std::uint32_t msn, std::byte fill) {
    return add({.bth = bth(wire::Operation::kReadResponseOnly, psn), .aeth = {.msn = msn}},
               std::vector(8, fill));
  }
  CaptureScript& atomic_ack(std::uint32_t psn, std::uint32_t msn, std::uint64_t original) {
    return add({.bth = bth(wire::Operation::kAtomicAcknowledge, psn),
                .aeth = {.msn = msn},
                .atomic_ack = {original}},
               {});
  }
  /// Adds a CNP from the responder.
  CaptureScript& cnp() {
    return add({.bth = {.opcode = {wire::Service::kCnp, wire::Operation{1}}, .becn = true}},
               std::vector<std::byte>(16));
  }
  /// Sets the pause before the next frame.
  CaptureScript& wait(Time pause) {
    pause_ = pause;
    return *this;
  }
  /// Later frames go between 192.0.2.3 and 192.0.2.4, with MigReq set.
  CaptureScript& migrate() {
    has_migrated_ = true;
    return *this;
  }
  CaptureScript& marked_as_congested() {
    traffic_class_ = 3;
    return *this;
  }

  CaptureScript& add(wire::TransportHeaders headers, const std::vector<std::byte>& payload) {
    const wire::Opcode opcode = headers.bth.opcode;
    const bool comes_back = opcode.is_response() || opcode.service() == wire::Service::kCnp;
    const auto host = [&](bool is_second) {
      return wire::IpAddress::from_halves(0,
                                          0xFFFF'C000'0201 + (is_second ? 1 : 0) + (has_migrated_ ? 2 : 0));
    };
    headers.bth.migrated = has_migrated_;
    headers.bth.dest_qp = wire::Qpn{comes_back ? ends_.requester_qp : ends_.responder_qp};
    const wire::Route route{
        .source = host(comes_back),
        .destination = host(!comes_back),
        .traffic_class = std::exchange(traffic_class_, 0),
        .hop_limit = 64,
        .source_port = comes_back ? ends_.responder_udp_port.value_or(ends_.udp_port) : ends_.udp_port};
    const Time last = recording_.empty() ? Time{} : recording_.back().time;
    recording_.push_back({last + std::exchange(pause_, kStep), build_frame(route, headers, payload)});
    return *this;
  }

 private:
  static constexpr Time kStep = std::chrono::microseconds{10};

  static wire::Bth bth(wire::Operation operation, std::uint32_t psn) {
    const wire::Opcode opcode{wire::Service::kRc, operation};
    return {.opcode = opcode,
            .ack_request = opcode.ends_message() && !opcode.is_response(),
            .psn = wire::Psn{psn}};
  }

  Recording& recording_;
  Ends ends_;
  Time pause_ = kStep;
  std::uint8_t traffic_class_ = 0;
  bool has_migrated_ = false;
};

}  // namespace rocemu::test
