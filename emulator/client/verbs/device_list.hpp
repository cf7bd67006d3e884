// The devices of this process's daemon.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <string>

namespace rocemu::client::verbs {

/// A device is never freed, since programs and librdmacm keep these pointers after they free their list.
struct VerbsDevice : ibv_device {
  /// Vendor libraries read past the end of `ibv_device` to recognise their own.
  std::array<void*, 16> zeros{};
  std::string socket;
  std::uint64_t guid = 0;
  int index = 0;

  static const VerbsDevice& of(const ibv_device* device) { return *static_cast<const VerbsDevice*>(device); }
};

}  // namespace rocemu::client::verbs
