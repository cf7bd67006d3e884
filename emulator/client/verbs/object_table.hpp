// Creating, finding and destroying objects of any kind.
//
// A program can pass a pointer to an object that it has destroyed, or to a copy, or can change the handle in
// it. So the control verbs look each pointer up before they follow it. Posting and polling do not.
#pragma once

#include <exception>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/client/common/signal_proof_mutex.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/verbs_state.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::verbs {

void register_object(const void* object, const ObjectRecord& record);
void unregister_object(const void* object);
/// Throws `ErrnoError` with `error` unless the pointer is to a live object of that kind.
ObjectRecord find_record(const void* object, abi::ObjectKind kind, std::string_view field, int error);

template <typename Object, typename Visible>
ObjectRecord check_object(const Visible* visible, std::string_view field, int error) {
  const ObjectRecord record = find_record(visible, Object::kKind, field, error);
  if constexpr (requires { visible->handle; }) {
    if (abi::Handle{visible->handle} != record.handle)
      throw abi::ErrnoError{error, std::string{field} + " has another handle than it was given"};
  }
  return record;
}

/// Returns the library's object behind a pointer that the program has passed. Throws `ErrnoError` if there is
/// none.
template <typename Object, typename Visible>
Object& validated(Visible* visible, std::string_view field) {
  check_object<Object>(visible, field, EINVAL);
  return *reinterpret_cast<Object*>(visible);
}

/// Returns the object's handle, for a request through `ucontext`. A handle is unique only within its context,
/// so an object of another context is rejected.
template <typename Object, typename Visible>
abi::Handle handle_in(const UserContext& ucontext, const Visible* visible, std::string_view field) {
  const ObjectRecord record = check_object<Object>(visible, field, EINVAL);
  ucontext.check_owns(*record.ucontext, std::string{field});
  return record.handle;
}

template <typename Object, typename Visible>
abi::Handle handle_if_given(const UserContext& ucontext, const Visible* visible, std::string_view field) {
  return visible != nullptr ? handle_in<Object>(ucontext, visible, field) : abi::Handle::kNone;
}

/// Makes the library's side of an object that the daemon has just created. If that fails, the daemon's side
/// is destroyed again.
template <typename Object, typename Build>
std::unique_ptr<Object> adopt(UserContext& ucontext, abi::Handle handle, const UsedHandles& uses, Build build,
                              abi::ObjectKind kind = Object::kKind) {
  try {
    std::unique_ptr<Object> object = build();
    register_object(object.get(), {.kind = kind, .handle = handle, .ucontext = &ucontext, .uses = uses});
    if (check::Checker* checker = check::Checker::get())
      checker->note_created(object.get(), describe(kind), ucontext);
    return object;
  } catch (const std::exception&) {
    ucontext.undo(abi::Destroy{.kind = kind, .object = handle});
    throw;
  }
}

/// The daemon makes this check too, but the daemon may be gone.
inline void throw_if_in_use(bool in_use) {
  if (in_use) throw abi::ErrnoError{EBUSY, "it is still in use"};
}

/// Names the objects that keep this one busy. If it finds none, it returns `otherwise`.
std::string describe_users(const ObjectRecord& used, const char* otherwise);

/// `visible` is the pointer that the program holds. The checker keeps the object's memory for a while.
template <typename Object>
void delete_object(Object* object, const void* visible) {
  check::Checker* checker = check::Checker::get();
  if (checker == nullptr) return delete object;
  std::destroy_at(object);
  checker->note_destroyed(visible, object);
}

template <typename Object>
void destroy_validated(Object* object, const ObjectRecord& record) {
  UserContext& ucontext = object->ucontext;
  if constexpr (requires { object->prepare_to_destroy(); }) object->prepare_to_destroy();
  std::unique_lock<SignalProofMutex> numbers;
  if (record.kind == abi::ObjectKind::kQp || record.kind == abi::ObjectKind::kWq ||
      record.kind == abi::ObjectKind::kSrq)
    numbers = ucontext.lock_queue_numbers();
  ucontext.undo(abi::Destroy{.kind = record.kind, .object = record.handle});
  if constexpr (requires { object->finish_destroying(); }) object->finish_destroying();
  unregister_object(object);
  delete_object(object, object);
}

/// The body of every verb that destroys an object.
template <typename Object, typename Visible>
int destroy_object(std::string_view verb, Visible* visible) {
  return errno_from(Verb{verb, visible}, [&] {
    const ObjectRecord record = check_object<Object>(visible, "the object", ENOENT);
    auto* object = reinterpret_cast<Object*>(visible);
    // The exit handlers of a forked child destroy inherited objects. Those belong to the parent, so they
    // stay.
    if (record.ucontext->is_inherited()) return;
    try {
      destroy_validated(object, record);
    } catch (const abi::ErrnoError& failure) {
      if (failure.error() != EBUSY || !os::is_logged(os::LogLevel::kInfo)) throw;
      throw abi::ErrnoError{EBUSY, describe_users(record, failure.what())};
    }
  });
}

constexpr std::uint32_t raw(abi::Handle handle) { return static_cast<std::uint32_t>(handle); }

}  // namespace rocemu::client::verbs
