// Records what a port sends.
#pragma once

#include "emulator/capture/capture_writer.hpp"
#include "emulator/net/port.hpp"

namespace rocemu::host {

/// On the built-in switch every frame is sent by exactly one port, so each is recorded once. A slow
/// disk holds traffic back, like a busy link, and so the capture has no gaps.
class CapturingPort final : public net::Port {
 public:
  CapturingPort(net::Port& port, capture::CaptureWriter& writer) : port_{port}, writer_{writer} {}

  std::span<const Bytes> receive() override { return port_.receive(); }

  std::span<MutableBytes> transmit_buffers() override {
    return holds_network() ? std::span<MutableBytes>{} : port_.transmit_buffers();
  }

  bool holds_network() const override { return writer_.is_behind(); }

  void transmit(std::span<const MutableBytes> frames) override {
    const auto now = std::chrono::system_clock::now();
    for (const Bytes frame : frames) writer_.record(frame, now);
    port_.transmit(frames);
  }

 private:
  net::Port& port_;
  capture::CaptureWriter& writer_;
};

}  // namespace rocemu::host
