// Programs that load libibverbs with dlopen() look symbols up in that handle, past any preload. So a
// request for libibverbs is answered with this library.
#include <dlfcn.h>

#include <atomic>
#include <string_view>

#include "emulator/client/interpose/deep_binding.hpp"

namespace {

using rocemu::client::interpose::Dlopen;

/// Comes back in two registers, which the trampoline below relies on.
struct DlopenCall {
  Dlopen target;
  const char* path;
};

/// Python wheels bring their own copies, under names such as libibverbs-0a1b2c3d.so.1.
bool names_libibverbs(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("libibverbs.so") ||
         (name.starts_with("libibverbs-") && name.find(".so") != std::string_view::npos);
}

Dlopen real_dlopen() {
  // No guard lock: the loader may hold its own around this call, and finding the symbol twice is harmless.
  static constinit std::atomic<Dlopen> next = nullptr;
  if (next.load() == nullptr) next.store(reinterpret_cast<Dlopen>(dlsym(RTLD_NEXT, "dlopen")));
  return next.load();
}

/// The hook jumps here, so the return address is that of the program's own call.
void* open_deeply_bound(const char* path, int flags) noexcept {
  return rocemu::client::interpose::open_and_rebind(real_dlopen(), path, flags, __builtin_return_address(0));
}

}  // namespace

extern "C" [[gnu::visibility("hidden"), gnu::used]] DlopenCall rocemu_redirect_dlopen(const char* path,
                                                                                      int flags) {
  Dl_info self{};
  if (path != nullptr && names_libibverbs(path) && dladdr(reinterpret_cast<void*>(real_dlopen), &self) != 0)
    return {.target = real_dlopen(), .path = self.dli_fname};
  const bool binds_deeply = path != nullptr && (flags & RTLD_DEEPBIND) != 0;
  return {.target = binds_deeply ? open_deeply_bound : real_dlopen(), .path = path};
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
#elif defined(__aarch64__)
// With branch target identification, the hint lets calls land here, and only a jump through x16 or x17 may
// land on the start of a function.
asm(R"(
  .text
  .globl dlopen
  .type dlopen, %function
  .p2align 2
dlopen:
  .cfi_startproc
  hint #34
  stp x1, x30, [sp, #-16]!
  .cfi_adjust_cfa_offset 16
  .cfi_rel_offset x30, 8
  bl rocemu_redirect_dlopen
  mov x16, x0
  mov x0, x1
  ldp x1, x30, [sp], #16
  .cfi_adjust_cfa_offset -16
  .cfi_restore x30
  br x16
  .cfi_endproc
  .size dlopen, . - dlopen
)");
#else
#error "dlopen needs a trampoline for this processor"
#endif
