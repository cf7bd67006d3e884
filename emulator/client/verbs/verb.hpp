// The start of every verb, where a fault rule or a check can refuse it before it has done anything.
#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "emulator/client/check/checker.hpp"
#include "emulator/client/common/c_boundary.hpp"
#include "emulator/client/common/call_rules.hpp"

namespace rocemu::client::verbs {

/// A call, with the context or the object that it is made on.
class Verb {
 public:
  explicit Verb(std::string_view name, const void* object = nullptr) : name_{name}, object_{object} {}
  Verb(std::string_view name, const ibv_context* context)
      : name_{name}, object_{context}, device_{context->device} {}
  Verb(std::string_view name, const ibv_device* device) : name_{name}, device_{device} {}

  std::string_view name() const { return name_; }
  /// Zero if the verb may go ahead. Otherwise this has logged the reason and set errno, which it returns.
  int refusal() const { return may_fail_calls() || check::Checker::get() != nullptr ? find_refusal() : 0; }

 private:
  int find_refusal() const;

  std::string_view name_;
  const void* object_ = nullptr;
  const ibv_device* device_ = nullptr;
};

/// Runs the body of a verb that returns zero or an errno.
template <typename Body>
int errno_from(const Verb& verb, Body body) {
  const int refusal = verb.refusal();
  return refusal != 0 ? refusal : client::errno_from(verb.name(), body);
}

/// Runs the body of a verb that returns zero, or -1 with errno set.
template <typename Body>
int zero_or_minus_one(const Verb& verb, Body body) {
  return errno_from(verb, body) == 0 ? 0 : -1;
}

/// Runs the body of a verb that returns an object, or null with errno set. `body` returns a `unique_ptr`.
template <typename Body>
auto object_from(const Verb& verb, Body body) {
  decltype(body()) object;
  errno_from(verb, [&] { object = body(); });
  return object.release();
}

}  // namespace rocemu::client::verbs
