// Buffers that the provider allocates. Since rdma-core 65 even the example programs get their memory this
// way. Any memory suits this device, so these are plain pages.
#include <sys/mman.h>

#include <memory>

#include "emulator/os/unique_fd.hpp"
#include "emulator/verbs/entry.hpp"

/// Opaque to programs.
struct ibv_buf {  // NOLINT(misc-use-internal-linkage): exported functions take it.
  ibv_buf(const ibv_pd* owner, std::size_t length)
      : domain{owner},
        size{length},
        start{mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)} {
    if (start == MAP_FAILED) rocemu::os::throw_errno("cannot map a buffer of that size");
  }
  ibv_buf(const ibv_buf&) = delete;
  ibv_buf& operator=(const ibv_buf&) = delete;
  ~ibv_buf() { munmap(start, size); }

  bool contains(const void* address, std::size_t length) const {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
    return offset <= size && length <= size - offset;
  }

  const ibv_pd* domain;
  std::size_t size;
  void* start;
};

using namespace rocemu::verbs;

extern "C" {

void* ibv_alloc_buf(ibv_pd* pd, std::size_t size, ibv_buf** buf) {
  *buf = object_from(__func__, [&] { return std::make_unique<ibv_buf>(pd, size); });
  return *buf != nullptr ? (*buf)->start : nullptr;
}

void ibv_free_buf(ibv_buf* buf) { delete buf; }

ibv_mr* ibv_reg_buf_mr(ibv_pd* pd, ibv_buf* buf, void* addr, std::size_t length, int access) {
  // NOLINTNEXTLINE(readability-redundant-parentheses): they keep the macro of that name away.
  if (buf->domain == pd && buf->contains(addr, length)) return (ibv_reg_mr)(pd, addr, length, access);
  refuse(__func__, EINVAL, buf->domain == pd ? "addr and length are not inside buf" : "buf is of another pd");
  return nullptr;
}

int ibv_export_buf_dmabuf_fd(ibv_buf* /*buf*/) {
  refuse(__func__, ENODATA, "buf is not a dma-buf");
  return -1;
}
}
