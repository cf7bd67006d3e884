#include "emulator/daemon/dma/mapped_memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>

#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/os/map_limit.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::daemon {
namespace {

/// Set while this thread copies through a mapping.
thread_local sigjmp_buf* volatile sigbus_target = nullptr;

void on_bus_error(int signal) {
  if (sigbus_target != nullptr) siglongjmp(*sigbus_target, 1);
  // No client has caused this SIGBUS, so it is raised again and ends the daemon.
  std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = raise(signal);
}

void catch_bus_errors() {
  struct sigaction action{};
  action.sa_handler = on_bus_error;
  os::checked(sigaction(SIGBUS, &action, nullptr), "cannot catch SIGBUS");
}

/// Jumping out of the handler leaves the signal blocked. Saving the mask would cost each copy a system call.
void unblock_bus_errors() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

/// A fault in any other file could wait for a disk, or for the client. Seals are asked for first, because
/// that never reaches the file system.
bool is_in_memory(const os::UniqueFd& file) {
  struct statfs file_system{};
  return fcntl(file.get(), F_GET_SEALS) >= 0 && fstatfs(file.get(), &file_system) == 0 &&
         file_system.f_type == TMPFS_MAGIC;
}

void copy(const memory::DmaRead& op, const std::byte* mapped) {
  std::memcpy(op.bytes.data(), mapped, op.bytes.size());
}

template <typename Word>
bool store_as(Bytes bytes, std::byte* mapped) {
  if (bytes.size() != sizeof(Word) || reinterpret_cast<std::uintptr_t>(mapped) % sizeof(Word) != 0)
    return false;
  Word word{};
  std::memcpy(&word, bytes.data(), sizeof word);
  std::atomic_ref{*reinterpret_cast<Word*>(mapped)}.store(word, std::memory_order_relaxed);
  return true;
}

// A flag of one byte or one word is stored exactly once. memcpy may store a byte twice, and the program may
// have reset the flag in between.
void copy(const memory::DmaWrite& op, std::byte* mapped) {
  if (op.is_ordered) std::atomic_thread_fence(std::memory_order_release);
  if (!store_as<std::uint8_t>(op.bytes, mapped) && !store_as<std::uint64_t>(op.bytes, mapped))
    std::memcpy(mapped, op.bytes.data(), op.bytes.size());
}

}  // namespace

MappingBudget MappingBudget::for_daemon() {
  return {.most_mappings = std::min<std::uint64_t>(32768, os::max_map_count() / 5 * 3),
          .most_bytes = address_space_quota(std::uint64_t{1} << 44U)};
}

MappingBudget MappingBudget::for_client() {
  return {.parent = this, .most_mappings = most_mappings / 8, .most_bytes = most_bytes / 8};
}

bool MappingBudget::has_room(std::uint64_t size) const {
  for (const MappingBudget* each = this; each != nullptr; each = each->parent) {
    if (each->mappings == each->most_mappings || size > each->most_bytes - each->bytes) return false;
  }
  return true;
}

void MappingBudget::take(std::uint64_t size) {
  for (MappingBudget* each = this; each != nullptr; each = each->parent) {
    ++each->mappings;
    each->bytes += size;
  }
}

void MappingBudget::give_back(std::uint64_t size) {
  for (MappingBudget* each = this; each != nullptr; each = each->parent) {
    --each->mappings;
    each->bytes -= size;
  }
}

MappedMemory::MappedMemory(ProcessMemory& fallback, MappingBudget& budget, const abi::MapMr& request,
                           const os::UniqueFd& file, BlockingCalls& workers, const ClientIdentity& owner)
    : fallback_{fallback},
      budget_{budget},
      address_{request.address},
      length_{request.length},
      is_writable_{request.is_writable != 0} {
  if (!is_in_memory(file)) throw abi::ErrnoError{EINVAL, "only a file in memory can be mapped"};
  if (!budget.has_room(length_)) throw abi::ErrnoError{ENOMEM, "the daemon maps no more for this client"};
  catch_bus_errors();
  const std::uint64_t lead = request.offset % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  void* memory = mmap(nullptr, lead + length_, is_writable_ ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                      file.get(), static_cast<off_t>(request.offset - lead));
  if (memory == MAP_FAILED) os::throw_errno("cannot map the region");
  auto* first = static_cast<std::byte*>(memory);
  pages_ = workers.adopt(owner, std::unique_ptr<std::byte, os::Unmap>{first, {lead + length_}});
  start_ = first + lead;
  madvise(memory, lead + length_, MADV_DONTDUMP);
  budget.take(length_);
}

MappedMemory::~MappedMemory() { budget_.give_back(length_); }

template <typename Piece>
bool MappedMemory::covers(const memory::DmaOp<Piece>& op) const {
  const std::uint64_t offset = op.address - address_;
  return start_ != nullptr && offset < length_ && op.bytes.size() <= length_ - offset &&
         (is_writable_ || std::is_same_v<Piece, MutableBytes>);
}

template <typename Piece>
std::size_t MappedMemory::copy_covered(std::span<const memory::DmaOp<Piece>> ops) {
  volatile std::size_t made = 0;
  sigjmp_buf target;
  // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): a signal cannot throw. No destructor is skipped.
  if (sigsetjmp(target, 0) == 0) {
    sigbus_target = &target;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    for (const memory::DmaOp<Piece>& op : ops) {
      if (!covers(op)) break;
      copy(op, start_ + (op.address - address_));
      std::atomic_signal_fence(std::memory_order_seq_cst);
      made = made + 1;
    }
  } else {
    unblock_bus_errors();
    start_ = nullptr;
  }
  sigbus_target = nullptr;
  return made;
}

template <typename Piece, typename Fallback>
std::size_t MappedMemory::run_all(std::span<const memory::DmaOp<Piece>> ops, Fallback fallback) {
  std::size_t done = 0;
  while (!ops.empty() && !is_gone()) {
    std::size_t count = copy_covered(ops);
    const bool is_copied = count > 0;
    if (!is_copied)
      count = static_cast<std::size_t>(std::ranges::find_if(ops, [&](const auto& op) { return covers(op); }) -
                                       ops.begin());
    std::size_t size = 0;
    for (const memory::DmaOp<Piece>& op : ops.first(count)) size += op.bytes.size();
    const std::size_t copied = is_copied ? size : fallback(ops.first(count));
    done += copied;
    if (copied < size) break;
    ops = ops.subspan(count);
  }
  return done;
}

std::size_t MappedMemory::gather(std::span<const memory::DmaRead> ops) {
  return run_all(ops, [this](auto others) { return fallback_.gather(others); });
}

std::size_t MappedMemory::scatter(std::span<const memory::DmaWrite> ops) {
  fallback_.note_write();
  return run_all(ops, [this](auto others) { return fallback_.scatter(others); });
}

}  // namespace rocemu::daemon
