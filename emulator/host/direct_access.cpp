#include "emulator/host/direct_access.hpp"

#include <sys/uio.h>

#include <boost/container/static_vector.hpp>
#include <filesystem>
#include <fstream>
#include <string>

namespace rocemu::host {
namespace {

/// The kernel makes one copy for each local range, and x86 keeps those in order without a barrier.
#ifdef __x86_64__
constexpr bool kCopiesLandInOrder = true;
#else
constexpr bool kCopiesLandInOrder = false;
#endif

/// Everything that the kernel shows of what a process may do. Empty if that cannot be read.
std::string privileges_of(const std::filesystem::path& process) {
  std::string summary;
  std::ifstream status{process / "status"};
  for (std::string line; std::getline(status, line);) {
    for (const char* field : {"Uid:", "Gid:", "Groups:", "CapPrm:", "CapEff:", "NoNewPrivs:", "Seccomp"}) {
      if (line.starts_with(field)) summary += line;
    }
  }
  for (const char* space : {"ns/user", "ns/pid", "ns/mnt"}) {
    std::error_code error;
    summary += std::filesystem::read_symlink(process / space, error).string();
    if (error) return {};
  }
  std::string security_label;
  std::getline(std::ifstream{process / "attr/current"}, security_label);
  return summary + security_label;
}

iovec remote_range(std::uint64_t address, std::size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is in another process.
  return {.iov_base = reinterpret_cast<void*>(address), .iov_len = size};
}

}  // namespace

std::optional<DirectAccess> DirectAccess::offer(pid_t client, std::uint64_t canary) {
  static const std::string own = privileges_of("/proc/self");
  if (canary == 0 || own.empty() || privileges_of("/proc/" + std::to_string(client)) != own)
    return std::nullopt;
  // Yama, or a container's seccomp filter, may still forbid the calls.
  const DirectAccess access{client, canary};
  return access.transfer<MutableBytes>(process_vm_readv, {}) ? std::optional{access} : std::nullopt;
}

template <typename Piece, typename Call>
std::optional<std::size_t> DirectAccess::transfer(Call call,
                                                  std::span<const memory::Move<Piece>> moves) const {
  std::byte canary_byte{};
  boost::container::static_vector<iovec, kMostMoves + 1> local{{.iov_base = &canary_byte, .iov_len = 1}};
  boost::container::static_vector<iovec, kMostMoves + 1> remote{remote_range(canary_, 1)};
  std::uint64_t end = 0;
  for (const memory::Move<Piece>& move : moves) {
    local.push_back({.iov_base = const_cast<std::byte*>(move.bytes.data()), .iov_len = move.bytes.size()});
    // Each remote range costs a walk of the page tables, and a local one next to nothing.
    if (remote.size() > 1 && move.address == end && (kCopiesLandInOrder || !move.is_ordered)) {
      remote.back().iov_len += move.bytes.size();
    } else {
      remote.push_back(remote_range(move.address, move.bytes.size()));
    }
    end = move.end();
  }
  const ssize_t moved = call(client_, local.data(), local.size(), remote.data(), remote.size(), 0);
  return moved > 0 ? std::optional{static_cast<std::size_t>(moved - 1)} : std::nullopt;
}

std::size_t DirectAccess::move(std::span<const memory::ReadMove> moves) const {
  return transfer(process_vm_readv, moves).value_or(0);
}

std::size_t DirectAccess::move(std::span<const memory::WriteMove> moves) const {
  return transfer(process_vm_writev, moves).value_or(0);
}

}  // namespace rocemu::host
