// A buffer of zeros, together with its memory region.
#pragma once

#include <boost/align/aligned_allocator.hpp>

#include "tools/common/plain_verbs.hpp"

namespace rocemu::clients {

class RegisteredMemory {
 public:
  RegisteredMemory(ibv_pd* pd, std::size_t size, unsigned access = IBV_ACCESS_LOCAL_WRITE)
      : bytes_(size), mr_{register_memory(pd, bytes_, access)} {}

  std::span<std::byte> bytes() { return bytes_; }
  /// One of the equal parts that the buffer is divided into.
  std::span<std::byte> slot(std::size_t index, std::size_t size) {
    return bytes().subspan(index * size, size);
  }

  ibv_sge sge(std::span<const std::byte> part) const {
    return {reinterpret_cast<std::uintptr_t>(part.data()), static_cast<std::uint32_t>(part.size()),
            mr_->lkey};
  }
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes_.data()); }
  ibv_mr* mr() const { return mr_.get(); }
  std::uint32_t rkey() const { return mr_->rkey; }

 private:
  /// Aligned to a page, because some processors copy far more slowly to 16 bytes past one, where malloc would
  /// put it.
  std::vector<std::byte, boost::alignment::aligned_allocator<std::byte, 4096>> bytes_;
  Owned<ibv_mr> mr_;
};

}  // namespace rocemu::clients
