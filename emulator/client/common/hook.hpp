// Macros and helpers for interposing on a function of the C library.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <tuple>

/// Begins the definition of the exported symbol `name`. In C++ it has another name, because the system's
/// headers rename some of these functions and promise the compiler that their paths are never null.
#define ROCEMU_HOOK(Result, name, parameters) \
  Result hook_##name parameters asm(#name);   \
  Result hook_##name parameters

/// The function that the program would have called without the hook.
#define ROCEMU_NEXT(name) (::rocemu::client::NextDefinition<#name, decltype(hook_##name)>::get())

namespace rocemu::client {

/// Restores errno at the end of a scope, so that a hook's own system calls leave no trace.
class ErrnoGuard {
 public:
  ErrnoGuard() = default;
  ErrnoGuard(const ErrnoGuard&) = delete;
  ErrnoGuard& operator=(const ErrnoGuard&) = delete;
  ~ErrnoGuard() { errno = kept_; }

 private:
  int kept_ = errno;
};

template <std::size_t Size>
struct SymbolName {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the type of a string literal.
  constexpr SymbolName(const char (&literal)[Size]) { std::copy_n(literal, Size, text.begin()); }
  std::array<char, Size> text{};
};

template <SymbolName Name, typename Function>
class NextDefinition {
 public:
  static Function* get() {
    std::ignore = &found_at_load;
    Function* const function = found.load(std::memory_order_relaxed);
    return function != nullptr ? function : find();
  }

 private:
  [[gnu::noinline]] static Function* find() noexcept {
    const ErrnoGuard errno_guard;
    auto* const function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, Name.text.data()));
    if (function == nullptr) dlerror();  // The program would take this for an error of its own.
    found.store(function, std::memory_order_relaxed);
    return function;
  }

  static constinit inline std::atomic<Function*> found = nullptr;
  /// dlsym() takes a lock, so it must not be left to a signal handler or a forked child. Only calls that
  /// come before the library's constructors have to look for themselves.
  static inline Function* const found_at_load = find();
};

}  // namespace rocemu::client
