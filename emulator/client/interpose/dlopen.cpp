// Programs that load libibverbs with dlopen() look symbols up in that handle, past any preload. So a
// request for libibverbs is answered with this library.
#include <dlfcn.h>

#include <atomic>
#include <string_view>

namespace {

using Dlopen = void* (*)(const char*, int);

/// Comes back in two registers, which the trampoline below relies on.
struct DlopenCall {
  Dlopen target;
  const char* path;
};

bool names_libibverbs(std::string_view path) {
  return path.substr(path.rfind('/') + 1).starts_with("libibverbs.so");
}

}  // namespace

extern "C" [[gnu::visibility("hidden"), gnu::used]] DlopenCall rocemu_redirect_dlopen(const char* path) {
  // No guard lock: the loader may hold its own around this call, and finding the symbol twice is harmless.
  static constinit std::atomic<Dlopen> next = nullptr;
  if (next.load() == nullptr) next.store(reinterpret_cast<Dlopen>(dlsym(RTLD_NEXT, "dlopen")));

  Dl_info self{};
  if (path != nullptr && names_libibverbs(path) && dladdr(&next, &self) != 0) path = self.dli_fname;
  return {.target = next.load(), .path = path};
}

// The real dlopen() searches the RUNPATH of whoever its return address belongs to, so it must be jumped
// to and not called. GCC has no way to demand that.
#ifdef __x86_64__
asm(R"(
  .text
  .globl dlopen
  .type dlopen, @function
dlopen:
  .cfi_startproc
  endbr64
  push %rsi
  .cfi_adjust_cfa_offset 8
  call rocemu_redirect_dlopen
  pop %rsi
  .cfi_adjust_cfa_offset -8
  mov %rdx, %rdi
  jmp *%rax
  .cfi_endproc
  .size dlopen, . - dlopen
)");
#else
// An optimised build makes this a jump too.
extern "C" void* dlopen(const char* path, int flags) noexcept {
  const DlopenCall call = rocemu_redirect_dlopen(path);
  return call.target(call.path, flags);
}
#endif
