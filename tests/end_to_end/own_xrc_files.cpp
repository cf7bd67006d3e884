// Preloaded into perftest and ibv_xsrq_pingpong. They name their XRC domains by fixed files in /tmp, which
// another user's run may have left there. This moves those into the working directory.
#include <dlfcn.h>
#include <sys/types.h>

#include <cstring>

extern "C" int open(const char* path, int flags, mode_t mode) {
  if (std::strncmp(path, "/tmp/xrc_domain", std::strlen("/tmp/xrc_domain")) == 0)
    path += std::strlen("/tmp/");
  return reinterpret_cast<decltype(&open)>(dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}
