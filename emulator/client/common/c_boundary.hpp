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

/// Runs the body of a call, and returns zero or an errno.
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

}  // namespace rocemu::client
