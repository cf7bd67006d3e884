#include "emulator/host/direct_access.hpp"

#include <sys/uio.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <string>

namespace rocemu::host {
namespace {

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
  return access.read(canary, {}) ? std::optional{access} : std::nullopt;
}

template <typename Piece, typename Call>
bool DirectAccess::transfer(Call call, std::uint64_t address, std::span<const Piece> pieces) const {
  std::byte canary_byte{};
  std::array<iovec, memory::kMaxPieces + 1> local;
  local[0] = {.iov_base = &canary_byte, .iov_len = 1};
  const std::size_t size = memory::total_size(pieces);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    local.at(i + 1) = {.iov_base = const_cast<std::byte*>(pieces[i].data()), .iov_len = pieces[i].size()};
  }
  const std::array remote{remote_range(canary_, 1), remote_range(address, size)};
  return call(client_, local.data(), pieces.size() + 1, remote.data(), remote.size(), 0) ==
         static_cast<ssize_t>(size + 1);
}

bool DirectAccess::read(std::uint64_t address, std::span<const MutableBytes> pieces) const {
  return transfer(process_vm_readv, address, pieces);
}

bool DirectAccess::write(std::uint64_t address, std::span<const Bytes> pieces) const {
  return transfer(process_vm_writev, address, pieces);
}

}  // namespace rocemu::host
