// Preloaded into perftest and ibv_xsrq_pingpong, which share XRC domains through fixed names in /tmp. Another
// user's run may have left those behind, so this moves them to the test's working directory.
#include <dlfcn.h>
#include <sys/types.h>

#include <string_view>

namespace {

const char* out_of_tmp(const char* path) {
  constexpr std::string_view kFolder = "/tmp/";
  return std::string_view{path}.starts_with("/tmp/xrc_domain") ? path + kFolder.size() : path;
}

}  // namespace

extern "C" int open(const char* path, int flags, mode_t mode) {
  return reinterpret_cast<decltype(&open)>(dlsym(RTLD_NEXT, "open"))(out_of_tmp(path), flags, mode);
}

extern "C" int remove(const char* path) {
  return reinterpret_cast<int (*)(const char*)>(dlsym(RTLD_NEXT, "remove"))(out_of_tmp(path));
}
