// Tells `rocemu trace` what a port and its QPs do. While nobody listens, each trace point costs one test.
#pragma once

#include <string>
#include <string_view>

#include "emulator/abi/admin.hpp"
#include "emulator/core/transport/port_settings.hpp"
#include "wire/packet.hpp"
#include "wire/psn.hpp"

namespace rocemu::transport {

struct TraceText {
  /// The opcode, state or event.
  std::string name;
  std::string detail;
};

class TraceSink {
 public:
  virtual ~TraceSink() = default;
  /// `qpn` is zero for what concerns no QP.
  virtual void write(const PortSettings& port, abi::TraceKind kind, wire::Qpn qpn, const TraceText& text) = 0;
};

class PortTracer {
 public:
  explicit PortTracer(const PortSettings& port) : port_{port} {}

  /// Sends these kinds to `sink` from now on. An empty set turns tracing off.
  void direct_to(TraceSink& sink, abi::Flags<abi::TraceKind> kinds) {
    sink_ = &sink;
    kinds_ = kinds;
  }
  bool is_on() const { return !kinds_.empty(); }
  bool wants(abi::TraceKind kind) const { return kinds_.has(kind); }

  /// `describe` returns a `TraceText`, and is called only if somebody is listening.
  template <typename Describe>
  void trace(abi::TraceKind kind, wire::Qpn qpn, Describe describe) const {
    if (wants(kind)) [[unlikely]]
      write(kind, qpn, describe);
  }
  /// `what` is "tx", "rx", or the reason for which the packet is dropped.
  void trace_packet(std::string_view what, wire::Qpn qpn, const wire::Packet& packet) const;
  /// The same for a frame of a raw packet QP.
  void trace_frame(std::string_view what, wire::Qpn qpn, Bytes frame) const;

 private:
  template <typename Describe>
  [[gnu::cold, gnu::noinline]] void write(abi::TraceKind kind, wire::Qpn qpn, Describe describe) const {
    sink_->write(port_, kind, qpn, describe());
  }

  const PortSettings& port_;
  abi::Flags<abi::TraceKind> kinds_{};
  TraceSink* sink_ = nullptr;
};

}  // namespace rocemu::transport
