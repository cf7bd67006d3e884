// The boundary between the C interface and the library's C++.
#pragma once

#include <new>
#include <string_view>
#include <system_error>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/no_cancellation.hpp"

namespace rocemu::client {

/// For a call that only tries out what the device has.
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

/// For a verb that returns zero or -1.
template <typename Body>
int zero_or_minus_one(std::string_view verb, Body body) {
  return errno_from(verb, body) == 0 ? 0 : -1;
}

/// For a verb that returns an object or null. `body` returns a `unique_ptr`.
template <typename Body>
auto object_from(std::string_view verb, Body body) {
  decltype(body()) object;
  errno_from(verb, [&] { object = body(); });
  return object.release();
}

}  // namespace rocemu::client
