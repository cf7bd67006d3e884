// A port as its QPs see it: its settings, and the places where they record what happens on it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/drop_log.hpp"
#include "emulator/core/transport/port_settings.hpp"
#include "emulator/core/transport/port_tracer.hpp"
#include "emulator/core/transport/wqe_faults.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

struct LocalPort : PortSettings {
  explicit LocalPort(PortSettings settings) : PortSettings{std::move(settings)} {}
  LocalPort(const LocalPort&) = delete;
  LocalPort& operator=(const LocalPort&) = delete;

  /// Counts, logs and traces a dropped packet.
  Drop& drop(Counter reason, const wire::Packet& packet, Time now) {
    counters.add(reason);
    return note_drop(reason, packet, now);
  }
  /// The same for a frame that may be a RoCE packet or anything else.
  void drop(Counter reason, Bytes frame, Time now);
  /// Logs and traces a packet that the caller has already counted.
  Drop& note_drop(Counter reason, const wire::Packet& packet, Time now);
  /// For a raw frame, or one of ARP or ICMP. It is not logged, since its loss explains no failure of a QP.
  void drop_frame(Counter reason, Bytes frame, wire::Qpn qpn = {}) {
    counters.add(reason);
    tracer.trace_frame(describe(reason), qpn, frame);
  }
  /// For frames that cannot be parsed, or that were never seen.
  void drop_unread(Counter reason, std::uint64_t frames, Time now) {
    counters.add(reason, frames);
    drops.note_unread(reason, frames, now);
  }

  bool has_wqe_faults() const { return wqe_faults != nullptr && wqe_faults->has_wqe_rules(); }

  Counters counters;
  DropLog drops;
  PortTracer tracer{*this};
  /// Null for a port that no fault rules apply to.
  WqeFaults* wqe_faults = nullptr;
};

/// A device's ports, in the order of their numbers.
using LocalPorts = std::span<LocalPort* const>;

/// Throws an `ErrnoError` that names `field` if there is no such port.
LocalPort& find_port(LocalPorts ports, std::uint32_t number, std::string_view field);

}  // namespace rocemu::transport
