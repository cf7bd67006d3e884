// Turns the library's C++ exceptions into the return values and errnos of the C interface.
#pragma once

#include <new>
#include <string_view>
#include <system_error>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/no_cancellation.hpp"

namespace rocemu::client {

/// The failure of a call that programs make only to find out what the device supports. It is logged at the
/// debug level.
class ProbeError : public abi::ErrnoError {
 public:
  using ErrnoError::ErrnoError;
};

/// Runs the body of a verb that returns zero or an errno.
template <typename Body>
int errno_from(std::string_view verb, Body body) {
  const NoCancellation no_cancellation;
  try {
    body();
    return 0;
  } catch (const ProbeError& probe) {
    return fail_probe(verb, probe.error(), probe.what());
  } catch (const abi::ErrnoError& failure) {
    return fail_call(verb, failure.error(), failure.what());
  } catch (const std::system_error& error) {
    return fail_call(verb, error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    return fail_call(verb, ENOMEM, "out of memory");
  }
}

/// Runs the body of a verb that returns zero, or -1 with errno set.
template <typename Body>
int zero_or_minus_one(std::string_view verb, Body body) {
  return errno_from(verb, body) == 0 ? 0 : -1;
}

/// Runs the body of a verb that returns an object, or null with errno set. `body` returns a `unique_ptr`.
template <typename Body>
auto object_from(std::string_view verb, Body body) {
  decltype(body()) object;
  errno_from(verb, [&] { object = body(); });
  return object.release();
}

}  // namespace rocemu::client
