// Records what a port sends.
#pragma once

#include "emulator/daemon/monitor/live_capture.hpp"
#include "emulator/daemon/netdev/port.hpp"

namespace rocemu::daemon {

/// On the built-in switch every frame is sent by exactly one port, so each is recorded once. A slow
/// disk holds traffic back, like a busy link, and so the capture has no gaps.
class CapturingPort final : public netdev::Port {
 public:
  CapturingPort(netdev::Port& port, const LiveCapture& capture) : port_{port}, capture_{capture} {}

  std::span<const Bytes> receive() override { return port_.receive(); }

  std::span<MutableBytes> transmit_buffers() override {
    return holds_network() ? std::span<MutableBytes>{} : port_.transmit_buffers();
  }

  bool holds_network() const override {
    return capture_.writer() != nullptr && capture_.writer()->is_behind();
  }

  void transmit(std::span<const MutableBytes> frames) override {
    if (capture::CaptureWriter* writer = capture_.writer()) {
      const auto now = std::chrono::system_clock::now();
      for (const Bytes frame : frames) writer->record(frame, now);
    }
    port_.transmit(frames);
  }

  std::size_t buffers_in_use() const override { return port_.buffers_in_use(); }
  std::optional<std::uint64_t> frames_forwarded() const override { return port_.frames_forwarded(); }

 private:
  netdev::Port& port_;
  const LiveCapture& capture_;
};

}  // namespace rocemu::daemon
