// Reaches libibverbs as NCCL does, with no link to it, and loads a plugin through its own RUNPATH.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <iostream>

int main(int argc, char** argv) {
  void* verbs = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (verbs == nullptr || dlopen("libtest_plugin.so", RTLD_NOW) == nullptr) return 1;
  const auto get_list =
      reinterpret_cast<decltype(&ibv_get_device_list)>(dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1"));
  const auto open_device = reinterpret_cast<decltype(&ibv_open_device)>(dlsym(verbs, "ibv_open_device"));
  for (ibv_device** device = get_list(nullptr); device != nullptr && *device != nullptr; ++device) {
    if (open_device(*device) != nullptr) std::cout << (*device)->name << '\n';
  }
  return 0;
}
