#include "emulator/daemon/dma/process_memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <vector>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::daemon {
namespace {

/// For one operation of up to a packet, checking the identity of the process costs more than the descriptor's
/// second copy.
constexpr std::size_t kLargestCopiedTwice = 4096;

struct DirectResult {
  std::size_t bytes = 0;
  /// The call reached the address space, and stopped at a page that it may not touch.
  bool has_faulted = false;
};

/// Removes the operations that it has finished from the front of `ops`.
template <typename Piece>
DirectResult run_directly(const DirectAccess* direct, std::span<const memory::DmaOp<Piece>>& ops) {
  std::size_t done = 0;
  while (direct != nullptr && !ops.empty()) {
    const auto part = ops.first(std::min(ops.size(), DirectAccess::kMaxOps));
    const std::optional<DirectAccess::Copied> result = direct->run(part);
    if (!result) break;
    if (result->is_whole) {
      done += result->bytes;
      ops = ops.subspan(part.size());
      continue;
    }
    for (std::size_t left = result->bytes; ops.front().bytes.size() <= left; ops = ops.subspan(1)) {
      left -= ops.front().bytes.size();
      done += ops.front().bytes.size();
    }
    return {.bytes = done, .has_faulted = true};
  }
  return {.bytes = done};
}

template <typename Piece>
bool is_worth_direct_access(std::span<const memory::DmaOp<Piece>> ops) {
  return ops.size() > 1 || (!ops.empty() && ops.front().bytes.size() > kLargestCopiedTwice);
}

/// The kernel treats each element of a vectored call on this file as a call of its own. One more copy,
/// through a buffer that stays in the cache, is much cheaper than that.
MutableBytes bounce_buffer(std::size_t size) {
  thread_local std::vector<std::byte> buffer;
  if (buffer.size() < size) buffer.resize(size);
  return std::span{buffer}.first(size);
}

/// Any other file could stall the engine, or be written with the daemon's privileges. One that is mounted by
/// itself can have any name.
bool is_process_memory(const os::UniqueFd& descriptor) {
  std::error_code error;
  const auto path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor.get()), error);
  struct statfs file_system{};
  struct statx status{};
  return path.filename() == "mem" && fstatfs(descriptor.get(), &file_system) == 0 &&
         file_system.f_type == PROC_SUPER_MAGIC &&
         statx(descriptor.get(), "", AT_EMPTY_PATH, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0;
}

}  // namespace

void ProcessMemory::check(const os::UniqueFd& descriptor) {
  if (!is_process_memory(descriptor))
    throw abi::ErrnoError{EINVAL, "the memory descriptor is not one of /proc/self/mem"};
}

// An unmapped page gives an error, and an address space that has ended gives nothing.
std::size_t ProcessMemory::bytes_copied(ssize_t result) {
  if (result == 0) revoke();
  return result < 0 ? 0 : static_cast<std::size_t>(result);
}

bool ProcessMemory::has_ended() const {
  std::byte byte{};
  return is_gone() || pread(descriptor_.get(), &byte, 1, 0) == 0;
}

std::size_t ProcessMemory::read(std::uint64_t address, std::span<const MutableBytes> pieces) {
  const std::size_t size = memory::total_size(pieces);
  const MutableBytes whole = pieces.size() == 1 ? pieces.front() : bounce_buffer(size);
  const std::size_t copied =
      bytes_copied(pread(descriptor_.get(), whole.data(), whole.size(), static_cast<off_t>(address)));
  if (pieces.size() == 1) return copied;

  // Only what was read is passed on. The rest of the buffer may be another client's.
  wire::Reader in{whole.first(copied)};
  for (const MutableBytes piece : pieces)
    copy_bytes(in.take(std::min(piece.size(), in.rest().size())), piece);
  return copied;
}

std::size_t ProcessMemory::write(std::uint64_t address, std::span<const Bytes> pieces) {
  Bytes whole = pieces.front();
  if (pieces.size() > 1) {
    const MutableBytes buffer = bounce_buffer(memory::total_size(pieces));
    wire::Writer out{buffer};
    for (const Bytes piece : pieces) out.write(piece);
    whole = buffer;
  }
  // A system call is no barrier on arm64, and this write may have to land after an earlier one.
  std::atomic_thread_fence(std::memory_order_release);
  return bytes_copied(pwrite(descriptor_.get(), whole.data(), whole.size(), static_cast<off_t>(address)));
}

// Small messages often lie side by side. The kernel charges for each range, and hardly for its length, so
// they are read together with what lies between them. That touches no page that they do not touch themselves.
std::optional<std::size_t> ProcessMemory::gather_nearby(std::span<const memory::DmaRead> ops) {
  constexpr std::uint64_t kSmallestPage = 4096;
  std::uint64_t start = UINT64_MAX;
  std::uint64_t end = 0;
  for (const memory::DmaRead& op : ops) {
    start = std::min(start, op.address);
    end = std::max(end, op.end());
    if (op.end() < op.address || end - start > kSmallestPage) return std::nullopt;
  }
  const MutableBytes whole = bounce_buffer(end - start);
  if (read(start, {&whole, 1}) != whole.size()) return std::nullopt;
  std::size_t done = 0;
  for (const memory::DmaRead& op : ops) {
    copy_bytes(whole.subspan(op.address - start, op.bytes.size()), op.bytes);
    done += op.bytes.size();
  }
  return done;
}

std::size_t ProcessMemory::gather(std::span<const memory::DmaRead> ops) {
  if (const std::optional<std::size_t> done = ops.size() > 1 ? gather_nearby(ops) : std::nullopt)
    return *done;
  const std::size_t done = is_worth_direct_access(ops) ? run_directly(direct_.get(), ops).bytes : 0;
  return done + RangeAddressSpace::gather(ops);
}

std::size_t ProcessMemory::scatter(std::span<const memory::DmaWrite> ops) {
  note_write();
  const std::size_t done = is_worth_direct_access(ops) ? run_directly(direct_.get(), ops).bytes : 0;
  return done + RangeAddressSpace::scatter(ops);
}

// The object is made on first use, since it refers to this one, which is moved after construction.
memory::AddressSpace& ProcessMemory::on_demand() {
  if (!direct_) return *this;
  if (!protected_) protected_ = std::make_unique<ProtectedView>(*this);
  return *protected_;
}

// The id of a program that is being killed stops reaching its memory before the last of its threads has gone.
// That must not look like a bad page.
std::size_t ProcessMemory::ProtectedView::gather(std::span<const memory::DmaRead> ops) {
  const DirectResult direct = run_directly(memory_.direct_.get(), ops);
  return direct.bytes + (direct.has_faulted ? 0 : memory_.RangeAddressSpace::gather(ops));
}

std::size_t ProcessMemory::ProtectedView::scatter(std::span<const memory::DmaWrite> ops) {
  memory_.note_write();
  const DirectResult direct = run_directly(memory_.direct_.get(), ops);
  return direct.bytes + (direct.has_faulted ? 0 : memory_.RangeAddressSpace::scatter(ops));
}

}  // namespace rocemu::daemon
