// The frames of one case, in both directions. It checks what every packet of the peer's must have right, and
// keeps the steps for the reports.
#pragma once

#include <functional>

#include "emulator/conformance/script_packet.hpp"
#include "emulator/conformance/tester_port.hpp"
#include "emulator/conformance/verdict.hpp"
#include "wire/mad.hpp"

namespace rocemu::conformance {

/// What the tester is called in one case. Each case has its own, so that late packets of an earlier one do no
/// harm.
struct TesterNames {
  explicit TesterNames(std::uint16_t serial)
      : qpn{0xC0'0000U | serial},
        comm_id{0xC0DE'0000U + (2U * serial)},
        second_comm_id{0xC0DE'0001U + (2U * serial)},
        port{static_cast<std::uint16_t>(0x8000U | serial)} {}

  wire::Qpn qpn;
  wire::CommId comm_id;
  wire::CommId second_comm_id;
  /// The rdma_cm port at which the tester listens.
  std::uint16_t port;
};

class FrameExchange {
 public:
  /// The two halves of a QP send independently, so each kind of packet has an order of its own.
  enum class Lane : std::uint8_t { kRequests, kResponses, kCnps, kMads };

  FrameExchange(TesterPort& port, TesterNames own_names) : names{own_names}, port_{port} {}

  /// Throws away what has arrived so far.
  void start_afresh();

  Time now() const { return port_.now(); }
  void send(const ScriptPacket& packet);
  void send(const wire::Mad& mad, std::uint32_t qkey = wire::kManagementQkey);
  /// Throws a `CaseFailure` if the peer sends a malformed frame meanwhile, or floods the port.
  std::optional<ScriptPacket> receive(Lane lane, Time deadline);
  /// Lets time pass, and keeps what arrives.
  void wait_until(Time deadline);

  /// Adds a step that happens at the peer's host.
  void remark(std::string text) { add({CaseStep::Kind::kAtHost, now(), std::move(text)}); }
  /// What to say that was seen when a packet has not come.
  std::string silence() const;
  std::deque<CaseStep> take_steps() { return std::move(steps_); }

  TesterNames names;

 private:
  void read_until(Time deadline, const std::function<bool()>& is_done);
  void sort(const TimedFrame& frame);
  void note_other(const TimedFrame& frame);
  bool is_from_peer(Bytes frame) const;
  /// Whether a CM message belongs to this case.
  bool take_mad(const wire::Mad& mad);
  void add(CaseStep step);

  TesterPort& port_;
  std::array<std::deque<ScriptPacket>, 4> lanes_;
  std::deque<CaseStep> steps_;
  std::size_t frames_from_peer_ = 0;
  /// The peer's RoCE packets for other QPs, and its other frames.
  std::size_t strays_ = 0;
  std::size_t others_ = 0;
  std::string last_other_;
};

}  // namespace rocemu::conformance
