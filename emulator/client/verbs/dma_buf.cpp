// MRs of a dma-buf. The library maps the descriptor and registers the mapping, so any descriptor that can be
// mapped will do, and a memfd can stand in for a GPU's buffer.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/client/verbs/mr.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

std::uint64_t offset_in_page(std::uint64_t address) {
  return address % static_cast<std::uint64_t>(getpagesize());
}

/// These are the checks that Linux makes.
void check_dma_buf(int fd, std::uint64_t offset, const abi::RegisterMr& request) {
  using enum abi::Access;
  struct stat status{};
  // UCX, NCCL and libfabric learn from this error, for a descriptor of -1, that the verb is supported.
  if (fd < 0) throw ProbeError{EBADF, "fd is negative"};
  if (fstat(fd, &status) != 0) throw abi::ErrnoError{EBADF, "fd is not open"};
  if (!request.access.without({kLocalWrite, kRemoteWrite, kRemoteRead, kRemoteAtomic}).empty())
    throw abi::ErrnoError{EINVAL,
                          "the access of a dma-buf can have only LOCAL_WRITE and the three remote rights"};
  if (offset_in_page(offset) != offset_in_page(request.iova))
    throw abi::ErrnoError{EINVAL, "offset and iova must have the same offset within a page"};
  const auto size = static_cast<std::uint64_t>(S_ISCHR(status.st_mode) ? INT64_MAX : status.st_size);
  if (request.length == 0 || offset > size || request.length > size - offset) {
    throw abi::ErrnoError{EINVAL, joined("offset ", offset, " and length ", request.length,
                                         " name no part of the ", size, " bytes of fd")};
  }
}

std::unique_ptr<std::byte, os::Unmap> map_dma_buf(int fd, std::uint64_t first_page, std::size_t size,
                                                  bool is_writable) {
  void* pages = mmap(nullptr, size, is_writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd,
                     static_cast<off_t>(first_page));
  if (pages == MAP_FAILED) {
    const int error = errno;
    throw abi::ErrnoError{
        error == ENOMEM ? ENOMEM : EINVAL,
        joined("fd cannot be mapped", is_writable ? " for writing: " : ": ", strerrordesc_np(error))};
  }
  // A forked child cannot use the MR, and must not keep the buffer alive. This is called directly, because
  // middleware hooks madvise().
  syscall(SYS_madvise, pages, size, MADV_DONTFORK);
  return {static_cast<std::byte*>(pages), os::Unmap{size}};
}

}  // namespace

ibv_mr* register_dma_buf(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                         unsigned access) {
  return object_from(Verb{"ibv_reg_dmabuf_mr", pd}, [&] {
    abi::RegisterMr request{
        .access = to_access_flags(access), .length = length, .iova = iova, .is_dma_buf = 1};
    check_dma_buf(fd, offset, request);
    const std::uint64_t lead = offset_in_page(offset);
    auto mapping =
        map_dma_buf(fd, offset - lead, lead + length, request.access.has(abi::Access::kLocalWrite));
    request.address = reinterpret_cast<std::uintptr_t>(mapping.get()) + lead;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): libibverbs shows the offset in the place of the address.
    std::unique_ptr<VerbsMr> mr = make_mr(pd, reinterpret_cast<void*>(offset), request);
    mr->mapping = std::move(mapping);
    return mr;
  });
}

}  // namespace rocemu::client::verbs

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                          int access) {
  return rocemu::client::verbs::register_dma_buf(pd, offset, length, iova, fd, static_cast<unsigned>(access));
}
