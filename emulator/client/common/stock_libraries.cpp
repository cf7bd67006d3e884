#include "emulator/client/common/stock_libraries.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string>

#include "emulator/os/log.hpp"

namespace rocemu::client {
namespace {

/// Python wheels bring their own copies under longer names, and the one that is in use must be found.
std::string path_to_open(std::string_view soname) {
  struct Search {
    std::string_view stem;
    std::string path;
  } search{.stem = soname.substr(0, soname.find('.')), .path = std::string{soname}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* state) {
        auto& [stem, found] = *static_cast<Search*>(state);
        const std::string_view path = library->dlpi_name;
        if (!path.substr(path.rfind('/') + 1).starts_with(stem)) return 0;
        found = path;
        return 1;
      },
      &search);
  return search.path;
}

}  // namespace

void* find_stock_function(const char* soname, const char* name, const char* version) {
  // Our own dlopen() would answer with this library.
  auto* const next_dlopen = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"));
  // The library is never closed: callers keep the function's address, and the plugin that loaded the library
  // may be unloaded.
  void* const library = next_dlopen(path_to_open(soname).c_str(), RTLD_LAZY);
  if (void* next = dlvsym(RTLD_NEXT, name, version)) return next;
  // A plugin's dependencies are not in the global scope.
  if (void* found = library != nullptr ? dlvsym(library, name, version) : nullptr) return found;
  os::log(os::LogLevel::kError, std::string{name} + " needs " + soname + ", which is missing or lacks it");
  std::abort();
}

}  // namespace rocemu::client
