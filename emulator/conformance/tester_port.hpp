// The port through which the cases reach the peer, and the clock that goes with it.
#pragma once

#include <optional>
#include <vector>

#include "wire/route.hpp"
#include "wire/time.hpp"

namespace rocemu::conformance {

struct TimedFrame {
  Time time{};
  std::vector<std::byte> bytes;
};

class TesterPort {
 public:
  virtual ~TesterPort() = default;

  /// From the tester to the peer.
  virtual wire::Route route() const = 0;
  /// The largest RDMA MTU that the link carries.
  virtual std::uint32_t mtu() const = 0;
  /// False while the peer's MAC address is not known.
  virtual bool reaches_peer() = 0;
  virtual Time now() const = 0;

  virtual void send(Bytes frame) = 0;
  /// Any frame from anyone. One that is already there is returned even after the deadline.
  virtual std::optional<TimedFrame> receive(Time deadline) = 0;
};

}  // namespace rocemu::conformance
