// A request from the control socket, and the means to decode it. Nothing in it is trusted.
#pragma once

#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/os/unique_fd.hpp"
#include "wire/bytes.hpp"

namespace rocemu::daemon {

/// Throws EPROTO if the bytes are too few or too many.
template <abi::Message T>
T decode(Bytes bytes) {
  if (bytes.size() != sizeof(T)) throw abi::ErrnoError{EPROTO, "a control message has the wrong size"};
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

/// The descriptors that have come with a request. They can be of any file, so closing one or looking it up
/// can block. The engine leaves both to `BlockingCalls`.
struct PassedDescriptors {
  std::vector<os::UniqueFd> descriptors;
  /// The message had more descriptors than the daemon had room for.
  bool are_incomplete = false;
};
/// Null if the request had none.
using SharedDescriptors = std::shared_ptr<PassedDescriptors>;

/// Throws unless exactly one descriptor was passed. `action` starts the error's sentence.
inline void require_descriptor(const SharedDescriptors& passed, std::string_view action) {
  if (passed && passed->are_incomplete && passed->descriptors.empty())
    throw abi::ErrnoError{EMFILE, too_many_files()};
  if (!passed || passed->descriptors.size() != 1)
    throw abi::ErrnoError{EINVAL, std::string{action} + " takes one descriptor"};
}

struct ControlRequest {
  abi::RequestType type{};
  Bytes body;
  SharedDescriptors passed;
};

/// The request types that one handler serves.
template <abi::Request... Requests>
struct RequestSet {
  static constexpr bool contains(abi::RequestType type) { return ((type == Requests::kType) || ...); }

  /// Decodes the request as its own type, and passes it to `handle`. False if that type is not in the set.
  template <typename Handle>
  static bool visit(const ControlRequest& request, Handle handle) {
    return ((request.type == Requests::kType && (handle(decode<Requests>(request.body)), true)) || ...);
  }
};

}  // namespace rocemu::daemon
