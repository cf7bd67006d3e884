// Where a port and its QPs tell what they do, while somebody is listening.
#pragma once

#include <string>

#include "emulator/abi/admin.hpp"
#include "wire/psn.hpp"

namespace rocemu::transport {

struct LocalPort;

struct TraceText {
  /// The opcode, state or event.
  std::string name;
  std::string detail;
};

class TraceSink {
 public:
  virtual ~TraceSink() = default;
  /// `qpn` is zero for what concerns no QP.
  virtual void write(const LocalPort& port, abi::TraceKind kind, wire::Qpn qpn, const TraceText& text) = 0;
};

}  // namespace rocemu::transport
