// The program's main loop: it carries standard input and output over an established SDP stream, and then
// ends the connection.
#pragma once

#include "tools/sdp/endpoint.hpp"
#include "tools/sdp/standard_streams.hpp"
#include "tools/sdp/stop_signals.hpp"

namespace rocemu::clients::sdp {

class Relay {
 public:
  /// `timeout` bounds each wait for the peer at the end of the connection.
  Relay(SdpEndpoint& endpoint, CmEventChannel& channel, std::chrono::seconds timeout);

  /// Returns once both directions have ended and all output is written. After a failure it aborts the stream
  /// and throws.
  void run();

 private:
  enum class Phase : std::uint8_t {
    kOpen,
    /// Both DisConn messages have arrived.
    kClosed,
    kAwaitingDrep,
    /// Only output is left.
    kDisconnected,
  };

  void carry();
  Clock::time_point next_deadline() const;
  void await_and_handle_events(const StopSignals& signals, Clock::time_point deadline);
  /// Returns whether more completions may be waiting.
  bool drive_qp();
  void on_cm_event(const AckedCmEvent& event);
  void advance_phase();
  void enter(Phase phase);
  void read_input();
  void write_output();
  void give_up() noexcept;
  bool uses_qp() const { return phase_ <= Phase::kClosed; }

  SdpEndpoint& endpoint_;
  SdpStream& stream_;
  CmEventChannel& channel_;
  std::chrono::seconds timeout_;
  StandardStreams standard_streams_;
  Phase phase_ = Phase::kOpen;
  Clock::time_point phase_deadline_ = Clock::time_point::max();
};

}  // namespace rocemu::clients::sdp
