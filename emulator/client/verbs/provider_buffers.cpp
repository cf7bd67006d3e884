// Buffers that the provider allocates. Since rdma-core 65 even the example programs get their memory this
// way. Any memory suits this device, so these are plain pages. `ibv_reg_mr_ex` is here because it takes them.
#include <sys/mman.h>

#include <memory>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/verbs/mr.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/os/unique_fd.hpp"

/// Programs see only a pointer to this.
struct ibv_buf {  // NOLINT(misc-use-internal-linkage): exported functions take it.
  ibv_buf(const ibv_pd* owner, std::size_t length)
      : pd{owner},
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

  const ibv_pd* pd;
  std::size_t size;
  void* start;
};

namespace rocemu::client::verbs {
namespace {

/// `ibv_mr_init_attr`, which older headers lack. It has grown since, so a field is read only if
/// the mask names it.
struct MrInitAttributes {
  enum Field : std::uint64_t {
    kIova = 1U << 0U,
    kAddress = 1U << 1U,
    kFile = 1U << 2U,
    kFileOffset = 1U << 3U,
    kDmaHandle = 1U << 4U,
    kBuffer = 1U << 5U,
  };
  bool has(Field field) const { return (mask & field) != 0; }
  bool names_dma_buf() const { return mask == (kFile | kFileOffset | kIova); }

  std::size_t length;
  int access;
  std::uint64_t mask;
  std::uint64_t iova;
  void* address;
  int file;
  std::uint64_t file_offset;
  void* dma_handle;
  ibv_buf* buffer;
};

void check_buffer(const ibv_buf& buffer, const ibv_pd* pd, const void* address, std::size_t length) {
  if (buffer.pd != pd) throw abi::ErrnoError{EINVAL, "buf is of another pd"};
  if (!buffer.contains(address, length)) throw abi::ErrnoError{EINVAL, "addr and length are not inside buf"};
}

void check_mr_attributes(const MrInitAttributes& init, const ibv_pd* pd) {
  using enum MrInitAttributes::Field;
  if ((init.mask & ~(kIova | kAddress | kFile | kFileOffset | kBuffer)) != 0)
    throw abi::ErrnoError{EOPNOTSUPP, "comp_mask has IBV_REG_MR_MASK_DMAH, or an unknown bit"};
  if (init.names_dma_buf()) return;
  if (!init.has(kAddress) || init.has(kFile) || init.has(kFileOffset))
    throw abi::ErrnoError{EINVAL, "comp_mask must name either addr, or all of fd, fd_offset and iova"};
  if (init.has(kBuffer)) check_buffer(*init.buffer, pd, init.address, init.length);
}

}  // namespace
}  // namespace rocemu::client::verbs

using namespace rocemu::client;
using namespace rocemu::client::verbs;

extern "C" {

void* ibv_alloc_buf(ibv_pd* pd, std::size_t size, ibv_buf** buf) {
  *buf = object_from(Verb{__func__, pd}, [&] { return std::make_unique<ibv_buf>(pd, size); });
  return *buf != nullptr ? (*buf)->start : nullptr;
}

void ibv_free_buf(ibv_buf* buf) { delete buf; }

ibv_mr* ibv_reg_buf_mr(ibv_pd* pd, ibv_buf* buf, void* addr, std::size_t length, int access) {
  if (errno_from(Verb{__func__, pd}, [&] { check_buffer(*buf, pd, addr, length); }) != 0) return nullptr;
  return register_mr(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), static_cast<unsigned>(access));
}

// The function has another name in C++, so that it compiles both with the headers that declare
// `ibv_reg_mr_ex` and with those that do not.
ibv_mr* register_with_attributes(ibv_pd* pd, const void* attributes) asm("ibv_reg_mr_ex");
ibv_mr* register_with_attributes(ibv_pd* pd, const void* attributes) {
  const auto& init = *static_cast<const MrInitAttributes*>(attributes);
  if (errno_from(Verb{"ibv_reg_mr_ex", pd}, [&] { check_mr_attributes(init, pd); }) != 0) return nullptr;
  if (init.names_dma_buf())
    return register_dma_buf(pd, init.file_offset, init.length, init.iova, init.file,
                            static_cast<unsigned>(init.access));
  const std::uint64_t iova =
      init.has(MrInitAttributes::kIova) ? init.iova : reinterpret_cast<std::uintptr_t>(init.address);
  return register_mr(pd, init.address, init.length, iova, static_cast<unsigned>(init.access));
}

int ibv_export_buf_dmabuf_fd(ibv_buf* /*buf*/) {
  fail_call(__func__, ENODATA, "buf is not a dma-buf");
  return -1;
}
}
