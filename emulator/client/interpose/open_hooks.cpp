// Hooks on the functions that open a file by its path. Calls inside the C library bypass every hook, so each
// entry point needs its own.
#include <fcntl.h>

#include <cstdarg>
#include <cstdio>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/interpose/redirection.hpp"
#include "emulator/client/interpose/rereading.hpp"
#include "emulator/client/ucma/device_node.hpp"

namespace rocemu::client::interpose {
namespace {

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

bool would_write(int flags) { return (flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC)) != 0; }

bool would_write(std::string_view mode) {
  return !mode.starts_with('r') || mode.find('+') != std::string_view::npos;
}

template <typename Open>
int open_file(int directory, const char* path, int flags, Open open) {
  if (!may_be_redirected(directory, path)) return open(path);
  // Programs open a channel for each connection, and that need not wait for the tree to be brought up to
  // date.
  if (path == abi::kCmDeviceNode) return ucma::open_cm_channel(flags);
  return with_redirection(directory, path, abi::SysfsRefresh::kContents, [&](const Redirection& found) {
    if (found.logical_path() == abi::kCmDeviceNode) return ucma::open_cm_channel(flags);
    if (!found.is_read_only()) return open(found.target());
    // The files' permissions would not stop root.
    if (would_write(flags)) {
      errno = EACCES;
      return -1;
    }
    const int descriptor = open(found.target());
    watch_for_rereading(descriptor);
    return descriptor;
  });
}

template <typename Open>
FILE* open_stream(const char* path, const char* mode, Open open) {
  if (!may_be_redirected(AT_FDCWD, path)) return open(path);
  return with_redirection(AT_FDCWD, path, abi::SysfsRefresh::kContents,
                          [&](const Redirection& found) -> FILE* {
                            if (!found.is_read_only() || !would_write(mode)) return open(found.target());
                            errno = EACCES;
                            return nullptr;
                          });
}

}  // namespace

/// `...` are the arguments before the mode, with `target` for the path.
#define ROCEMU_OPEN_HOOK(name, parameters, directory, ...)                                      \
  ROCEMU_HOOK(int, name, parameters) {                                                          \
    std::va_list rest;                                                                          \
    va_start(rest, flags);                                                                      \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;                           \
    va_end(rest);                                                                               \
    return open_file(directory, path, flags,                                                    \
                     [&](const char* target) { return ROCEMU_NEXT(name)(__VA_ARGS__, mode); }); \
  }

/// _FORTIFY_SOURCE turns a call that has no mode into one of these.
#define ROCEMU_FORTIFIED_OPEN_HOOK(name, parameters, directory, ...)                      \
  ROCEMU_HOOK(int, name, parameters) {                                                    \
    return open_file(directory, path, flags,                                              \
                     [&](const char* target) { return ROCEMU_NEXT(name)(__VA_ARGS__); }); \
  }

#define ROCEMU_STREAM_HOOK(name, parameters, ...)                                                       \
  ROCEMU_HOOK(FILE*, name, parameters) {                                                                \
    return open_stream(path, mode, [&](const char* target) { return ROCEMU_NEXT(name)(__VA_ARGS__); }); \
  }

// NOLINTBEGIN(modernize-avoid-variadic-functions, bugprone-reserved-identifier): as in the C library.
ROCEMU_OPEN_HOOK(open, (const char* path, int flags, ...), AT_FDCWD, target, flags)
ROCEMU_OPEN_HOOK(open64, (const char* path, int flags, ...), AT_FDCWD, target, flags)
ROCEMU_OPEN_HOOK(openat, (int at, const char* path, int flags, ...), at, at, target, flags)
ROCEMU_OPEN_HOOK(openat64, (int at, const char* path, int flags, ...), at, at, target, flags)

ROCEMU_FORTIFIED_OPEN_HOOK(__open_2, (const char* path, int flags), AT_FDCWD, target, flags)
ROCEMU_FORTIFIED_OPEN_HOOK(__open64_2, (const char* path, int flags), AT_FDCWD, target, flags)
ROCEMU_FORTIFIED_OPEN_HOOK(__openat_2, (int at, const char* path, int flags), at, at, target, flags)
ROCEMU_FORTIFIED_OPEN_HOOK(__openat64_2, (int at, const char* path, int flags), at, at, target, flags)
// NOLINTEND(modernize-avoid-variadic-functions, bugprone-reserved-identifier)

ROCEMU_STREAM_HOOK(fopen, (const char* path, const char* mode), target, mode)
ROCEMU_STREAM_HOOK(fopen64, (const char* path, const char* mode), target, mode)
ROCEMU_STREAM_HOOK(freopen, (const char* path, const char* mode, FILE* stream), target, mode, stream)
ROCEMU_STREAM_HOOK(freopen64, (const char* path, const char* mode, FILE* stream), target, mode, stream)

}  // namespace rocemu::client::interpose
