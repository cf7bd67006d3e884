// Creating, finding and destroying objects of any kind.
//
// A program can pass a pointer to an object that it has destroyed, or to a copy, or can change the handle in
// it. So the control verbs look each pointer up before they follow it. Posting and polling do not.
#pragma once

#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/common/process_state.hpp"

namespace rocemu::verbs {

void enrol(const void* object, const Enrolment& enrolment);
void strike_off(const void* object);
/// Throws a refusal with `error` unless it is a live object of that kind.
Enrolment look_up(const void* object, abi::ObjectKind kind, std::string_view field, int error);

template <typename Object, typename Visible>
Enrolment check_object(const Visible* visible, std::string_view field, int error) {
  const Enrolment enrolment = look_up(visible, Object::kKind, field, error);
  if constexpr (requires { visible->handle; }) {
    if (abi::Handle{visible->handle} != enrolment.handle)
      throw abi::ErrnoError{error, std::string{field} + " has another handle than it was given"};
  }
  return enrolment;
}

/// The library's side of what the program has passed. Throws a refusal.
template <typename Object, typename Visible>
Object& live(Visible* visible, std::string_view field) {
  check_object<Object>(visible, field, EINVAL);
  return *reinterpret_cast<Object*>(visible);
}

/// For a request to `context`. Handles are only unique within one, so another's could name the wrong object.
template <typename Object, typename Visible>
abi::Handle handle_in(const Context& context, const Visible* visible, std::string_view field) {
  const Enrolment enrolment = check_object<Object>(visible, field, EINVAL);
  context.check_owns(*enrolment.home, std::string{field});
  return enrolment.handle;
}

template <typename Object, typename Visible>
abi::Handle handle_if_given(const Context& context, const Visible* visible, std::string_view field) {
  return visible != nullptr ? handle_in<Object>(context, visible, field) : abi::Handle::kNone;
}

/// Makes the library's side of an object that the daemon has just created. If that fails, the daemon's side
/// is destroyed again.
template <typename Object, typename Build>
std::unique_ptr<Object> adopt(Context& home, abi::Handle handle, const UsedHandles& uses, Build build,
                              abi::ObjectKind kind = Object::kKind) {
  try {
    std::unique_ptr<Object> object = build();
    enrol(object.get(), {.kind = kind, .handle = handle, .home = &home, .uses = uses});
    return object;
  } catch (const std::exception&) {
    home.undo(abi::Destroy{.kind = kind, .object = handle});
    throw;
  }
}

/// The daemon checks this too, but it may be gone.
inline void refuse_if_in_use(bool in_use) {
  if (in_use) throw abi::ErrnoError{EBUSY, "it is still in use"};
}

/// Names the objects that keep this one busy, or else gives `otherwise`.
std::string describe_users(const Enrolment& used, const char* otherwise);

template <typename Object>
void dispose_of(Object* object, const Enrolment& enrolment) {
  Context& home = object->home;
  if constexpr (requires { object->prepare_to_destroy(); }) object->prepare_to_destroy();
  std::unique_lock<SignalProofMutex> numbers;
  if (enrolment.kind == abi::ObjectKind::kQp || enrolment.kind == abi::ObjectKind::kSrq)
    numbers = home.lock_numbers();
  home.undo(abi::Destroy{.kind = enrolment.kind, .object = enrolment.handle});
  strike_off(object);
  delete object;
}

/// The body of every verb that destroys an object.
template <typename Object, typename Visible>
int destroy_object(std::string_view verb, Visible* visible) {
  return status_of(verb, [&] {
    const Enrolment enrolment = check_object<Object>(visible, "the object", ENOENT);
    auto* object = reinterpret_cast<Object*>(visible);
    // Exit handlers of a forked child do this. The object is its parent's, and stays.
    if (enrolment.home->is_inherited()) return;
    try {
      dispose_of(object, enrolment);
    } catch (const abi::ErrnoError& refusal) {
      if (refusal.error() != EBUSY || !os::is_logged(os::LogLevel::kInfo)) throw;
      throw abi::ErrnoError{EBUSY, describe_users(enrolment, refusal.what())};
    }
  });
}

constexpr std::uint32_t raw(abi::Handle handle) { return static_cast<std::uint32_t>(handle); }

}  // namespace rocemu::verbs
