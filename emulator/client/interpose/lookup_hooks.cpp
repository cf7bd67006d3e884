// The functions that look at a path without opening it as a file. A structure that is only passed on is a
// `void*` here, since its type differs between the variants.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <cstring>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/interpose/redirection.hpp"
#include "emulator/client/interpose/sysfs_tree.hpp"

namespace rocemu::client::interpose {
namespace {

/// Returns the path under /sys or /dev, and not the real one in the tree, so that later calls on it are
/// redirected too.
template <typename Resolve>
char* resolve_path(const char* path, Resolve resolve) {
  if (!may_be_redirected(AT_FDCWD, path)) return resolve(path);
  return with_redirection(AT_FDCWD, path, abi::SysfsRefresh::kNames, [&](const Redirection& found) {
    char* const resolved = resolve(found.target());
    if (resolved == nullptr || !found.is_read_only()) return resolved;
    const std::string_view known = path_within_tree(resolved);
    if (!known.empty()) std::memmove(resolved, known.data(), known.size() + 1);
    return resolved;
  });
}

/// glob() would read directories past the hooks, unless it is given the functions to do it with.
template <typename Glob>
int glob_through_hooks(const char* pattern, int flags, glob64_t* matches, Glob glob) {
  if (matches == nullptr || (flags & GLOB_ALTDIRFUNC) != 0 || !may_be_redirected(AT_FDCWD, pattern))
    return glob(flags);
  matches->gl_opendir = [](const char* path) -> void* { return opendir(path); };
  matches->gl_readdir = [](void* directory) { return readdir64(static_cast<DIR*>(directory)); };
  matches->gl_closedir = [](void* directory) { closedir(static_cast<DIR*>(directory)); };
  matches->gl_stat = stat64;
  matches->gl_lstat = lstat64;
  const int result = glob(flags | GLOB_ALTDIRFUNC);
  matches->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}

}  // namespace

/// `...` are the arguments, with `target` for the path.
#define ROCEMU_AT_HOOK(Result, name, parameters, ...)                                                \
  ROCEMU_HOOK(Result, name, parameters) {                                                            \
    return redirected(at, path, [&](const char* target) { return ROCEMU_NEXT(name)(__VA_ARGS__); }); \
  }

#define ROCEMU_PATH_HOOK(Result, name, parameters, ...)                                                    \
  ROCEMU_HOOK(Result, name, parameters) {                                                                  \
    return redirected(AT_FDCWD, path, [&](const char* target) { return ROCEMU_NEXT(name)(__VA_ARGS__); }); \
  }

ROCEMU_PATH_HOOK(int, stat, (const char* path, void* status), target, status)
ROCEMU_PATH_HOOK(int, stat64, (const char* path, void* status), target, status)
ROCEMU_PATH_HOOK(int, lstat, (const char* path, void* status), target, status)
ROCEMU_PATH_HOOK(int, lstat64, (const char* path, void* status), target, status)
ROCEMU_AT_HOOK(int, fstatat, (int at, const char* path, void* status, int flags), at, target, status, flags)
ROCEMU_AT_HOOK(int, fstatat64, (int at, const char* path, void* status, int flags), at, target, status, flags)
ROCEMU_AT_HOOK(int, statx, (int at, const char* path, int flags, unsigned mask, void* status), at, target,
               flags, mask, status)

ROCEMU_PATH_HOOK(int, access, (const char* path, int mode), target, mode)
ROCEMU_PATH_HOOK(int, eaccess, (const char* path, int mode), target, mode)
ROCEMU_PATH_HOOK(int, euidaccess, (const char* path, int mode), target, mode)
ROCEMU_AT_HOOK(int, faccessat, (int at, const char* path, int mode, int flags), at, target, mode, flags)

ROCEMU_PATH_HOOK(int, scandir, (const char* path, void* list, void* filter, void* order), target, list,
                 filter, order)
ROCEMU_PATH_HOOK(int, scandir64, (const char* path, void* list, void* filter, void* order), target, list,
                 filter, order)

ROCEMU_PATH_HOOK(ssize_t, readlink, (const char* path, char* text, size_t size), target, text, size)
ROCEMU_AT_HOOK(ssize_t, readlinkat, (int at, const char* path, char* text, size_t size), at, target, text,
               size)

ROCEMU_PATH_HOOK(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size), target,
                 name, value, size)
ROCEMU_PATH_HOOK(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size), target,
                 name, value, size)
ROCEMU_PATH_HOOK(ssize_t, listxattr, (const char* path, char* names, size_t size), target, names, size)
ROCEMU_PATH_HOOK(ssize_t, llistxattr, (const char* path, char* names, size_t size), target, names, size)

// NOLINTBEGIN(bugprone-reserved-identifier): the C library has chosen these names.
// Programs that were built before glibc 2.33 call these for the stat family.
ROCEMU_PATH_HOOK(int, __xstat, (int version, const char* path, void* status), version, target, status)
ROCEMU_PATH_HOOK(int, __xstat64, (int version, const char* path, void* status), version, target, status)
ROCEMU_PATH_HOOK(int, __lxstat, (int version, const char* path, void* status), version, target, status)
ROCEMU_PATH_HOOK(int, __lxstat64, (int version, const char* path, void* status), version, target, status)
ROCEMU_AT_HOOK(int, __fxstatat, (int version, int at, const char* path, void* status, int flags), version, at,
               target, status, flags)
ROCEMU_AT_HOOK(int, __fxstatat64, (int version, int at, const char* path, void* status, int flags), version,
               at, target, status, flags)

// _FORTIFY_SOURCE adds the room that the buffer really has.
ROCEMU_PATH_HOOK(ssize_t, __readlink_chk, (const char* path, char* text, size_t size, size_t room), target,
                 text, size, room)
ROCEMU_AT_HOOK(ssize_t, __readlinkat_chk, (int at, const char* path, char* text, size_t size, size_t room),
               at, target, text, size, room)

ROCEMU_HOOK(char*, __realpath_chk, (const char* path, char* resolved, size_t room)) {
  return resolve_path(
      path, [&](const char* target) { return ROCEMU_NEXT(__realpath_chk)(target, resolved, room); });
}
// NOLINTEND(bugprone-reserved-identifier)

ROCEMU_HOOK(char*, canonicalize_file_name, (const char* path)) {
  return resolve_path(path, ROCEMU_NEXT(canonicalize_file_name));
}

ROCEMU_HOOK(char*, realpath, (const char* path, char* resolved)) {
  // Before glibc 2.36 dlsym() finds the oldest version of realpath(), which cannot allocate.
  if (resolved == nullptr) return hook_canonicalize_file_name(path);
  return resolve_path(path, [&](const char* target) { return ROCEMU_NEXT(realpath)(target, resolved); });
}

ROCEMU_HOOK(DIR*, opendir, (const char* path)) {
  // Files that are opened relative to it are not redirected, so this is the last chance to update them.
  return redirected(AT_FDCWD, path, ROCEMU_NEXT(opendir), abi::SysfsRefresh::kContents);
}

ROCEMU_HOOK(int, chdir, (const char* path)) {
  const int result = redirected(AT_FDCWD, path, ROCEMU_NEXT(chdir));
  if (result == 0 && may_be_redirected(AT_FDCWD, path)) note_working_directory();
  return result;
}

ROCEMU_HOOK(char*, getcwd, (char* buffer, size_t size)) {
  char* const path = ROCEMU_NEXT(getcwd)(buffer, size);
  if (path != nullptr) hide_tree_in(path);
  return path;
}

ROCEMU_HOOK(int, glob64, (const char* pattern, int flags, void* on_error, glob64_t* matches)) {
  return glob_through_hooks(pattern, flags, matches, [&](int all_flags) {
    return ROCEMU_NEXT(glob64)(pattern, all_flags, on_error, matches);
  });
}

static_assert(sizeof(long) == sizeof(off64_t), "glob() must use the structures of glob64()");
ROCEMU_HOOK(int, glob, (const char* pattern, int flags, void* on_error, glob64_t* matches)) {
  return glob_through_hooks(pattern, flags, matches, [&](int all_flags) {
    return ROCEMU_NEXT(glob)(pattern, all_flags, on_error, matches);
  });
}

}  // namespace rocemu::client::interpose
