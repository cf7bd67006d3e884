// What the checks need from an open device.
#pragma once

#include <cstdint>
#include <string_view>

#include "emulator/abi/control.hpp"

namespace rocemu::client::check {

class CheckedDevice {
 public:
  virtual ~CheckedDevice() = default;

  virtual std::string_view name() const = 0;
  virtual void ring_doorbell(std::uint32_t qpn) = 0;
  /// Returns once the daemon has acted on the doorbell, or is gone.
  virtual void await_doorbell() = 0;
  /// Reports no access if the daemon is gone.
  virtual abi::WatchMr::Reply watch_mr(const abi::WatchMr& request) = 0;
};

}  // namespace rocemu::client::check
