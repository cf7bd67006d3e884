// Long work that the engine does a little at a time, between its turns.
#pragma once

#include <coroutine>
#include <cstddef>
#include <iterator>
#include <utility>

namespace rocemu::daemon {

/// How long a piece of work takes, in units of about a microsecond. Unlike a clock's readings, these split
/// the same work in the same places however busy the machine is.
using Cost = std::size_t;

/// A coroutine that yields the cost of each piece of its work. Anything may change while it is suspended, so
/// it keeps no pointer or iterator to a client's object across a `co_yield`. A task runs another task with
///
///     for (const Cost cost : other()) co_yield cost;
class IncrementalTask {
 public:
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static): the language
  // prescribes these.
  struct promise_type {
    IncrementalTask get_return_object() { return IncrementalTask{Handle::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Cost spent) {
      cost = spent;
      return {};
    }
    void return_void() {}
    void unhandled_exception() { throw; }

    Cost cost = 0;
  };
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)
  using Handle = std::coroutine_handle<promise_type>;

  struct Iterator {
    Cost operator*() const { return handle.promise().cost; }
    void operator++() const { handle.resume(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return handle.done(); }

    Handle handle;
  };

  IncrementalTask(IncrementalTask&& other) noexcept : handle_{std::exchange(other.handle_, {})} {}
  IncrementalTask& operator=(IncrementalTask&&) = delete;
  ~IncrementalTask() {
    if (handle_) handle_.destroy();
  }

  /// Resumes the task where it was last suspended.
  Iterator begin() const {
    handle_.resume();
    return {handle_};
  }
  static std::default_sentinel_t end() { return {}; }

  /// Works until it has spent the budget. True if it has finished.
  bool advance(Cost budget) const {
    for (const Cost cost : *this) {
      if (cost >= budget) return false;
      budget -= cost;
    }
    return true;
  }

 private:
  explicit IncrementalTask(Handle handle) : handle_{handle} {}

  Handle handle_;
};

}  // namespace rocemu::daemon
