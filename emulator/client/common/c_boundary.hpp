// The boundary between the C interface and the library's C++.
#pragma once

#include <infiniband/verbs.h>

#include <new>
#include <string_view>
#include <system_error>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/call_failure.hpp"

namespace rocemu::verbs {

/// For a call that only tries out what the device has.
class DeclinedProbe : public abi::ErrnoError {
 public:
  using ErrnoError::ErrnoError;
};

/// Runs the body of a verb that returns zero or an errno.
template <typename Body>
int status_of(std::string_view verb, Body body) {
  const NoCancellation no_cancellation;
  try {
    body();
    return 0;
  } catch (const DeclinedProbe& probe) {
    return decline_probe(verb, probe.error(), probe.what());
  } catch (const abi::ErrnoError& refusal) {
    return refuse(verb, refusal.error(), refusal.what());
  } catch (const std::system_error& error) {
    return refuse(verb, error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    return refuse(verb, ENOMEM, "out of memory");
  }
}

/// For a verb that returns zero or -1.
template <typename Body>
int sign_of(std::string_view verb, Body body) {
  return status_of(verb, body) == 0 ? 0 : -1;
}

/// For a verb that returns an object or null. `body` returns a `unique_ptr`.
template <typename Body>
auto object_from(std::string_view verb, Body body) {
  decltype(body()) object;
  status_of(verb, [&] { object = body(); });
  return object.release();
}

}  // namespace rocemu::verbs
