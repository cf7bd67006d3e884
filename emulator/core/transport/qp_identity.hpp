// What is fixed about a QP from its creation to its destruction.
#pragma once

#include "emulator/abi/event.hpp"
#include "emulator/abi/qp.hpp"
#include "emulator/core/memory/key_table.hpp"
#include "emulator/core/transport/event_sink.hpp"
#include "wire/opcode.hpp"
#include "wire/psn.hpp"

namespace rocemu::transport {

struct QpIdentity {
  abi::QpType type{};
  wire::Qpn qpn{};
  memory::QpSerial serial{};
  abi::Handle handle{};
  abi::QpCapacity capacity{};
  /// The program that owns the QP.
  EventSink& events;
};

/// The service that the opcodes of such a QP's packets name. A raw packet QP has none, but like UD it has no
/// peer and uses the port's MTU.
constexpr wire::Service service_of(abi::QpType type) {
  switch (type) {
    case abi::QpType::kRc: return wire::Service::kRc;
    case abi::QpType::kUc: return wire::Service::kUc;
    case abi::QpType::kXrcSend:
    case abi::QpType::kXrcReceive: return wire::Service::kXrc;
    default: return wire::Service::kUd;
  }
}

}  // namespace rocemu::transport
