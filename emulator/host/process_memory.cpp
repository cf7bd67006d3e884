#include "emulator/host/process_memory.hpp"

#include <linux/magic.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <array>

#include "emulator/abi/refusal.hpp"

namespace rocemu::host {
namespace {

template <typename Piece, typename Call>
std::size_t transfer(Call call, const os::UniqueFd& descriptor, std::uint64_t address, std::span<const Piece> pieces) {
  std::array<iovec, memory::kMaxPieces> vectors;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    vectors.at(i) = {.iov_base = const_cast<std::byte*>(pieces[i].data()), .iov_len = pieces[i].size()};
  }
  const ssize_t moved = call(descriptor.get(), vectors.data(), static_cast<int>(pieces.size()), static_cast<off_t>(address));
  return moved < 0 ? 0 : static_cast<std::size_t>(moved);
}

}  // namespace

ProcessMemory::ProcessMemory(os::UniqueFd descriptor) : descriptor_{std::move(descriptor)} {
  // A file on a slow or hostile file system would stall the engine.
  struct statfs file_system {};
  if (fstatfs(descriptor_.get(), &file_system) != 0 || file_system.f_type != PROC_SUPER_MAGIC) {
    throw abi::Refusal{EINVAL, "the memory descriptor is not one of /proc/self/mem"};
  }
}

std::size_t ProcessMemory::read(std::uint64_t address, std::span<const MutableBytes> pieces) {
  return transfer(preadv, descriptor_, address, pieces);
}

std::size_t ProcessMemory::write(std::uint64_t address, std::span<const Bytes> pieces) {
  return transfer(pwritev, descriptor_, address, pieces);
}

}  // namespace rocemu::host
