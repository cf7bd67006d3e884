#include "emulator/client/common/call_site.hpp"

#include <link.h>
#include <unwind.h>

#include <filesystem>
#include <map>
#include <span>

#include "emulator/client/common/process_state.hpp"
#include "emulator/client/common/text.hpp"

// The linker defines these at the two ends of this library's code.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start, __etext;

namespace rocemu::client {
namespace {

/// Return addresses, from the innermost. Unused places are zero.
using ReturnAddresses = std::array<std::uintptr_t, 24>;

struct CallSites final : ProcessState {
  static constexpr Subsystem kSubsystem = Subsystem::kCallSites;

  void after_fork_in_child() override {}

  std::map<ReturnAddresses, CallSite> known;
};

bool is_in_this_library(std::uintptr_t address) {
  return address >= reinterpret_cast<std::uintptr_t>(&__ehdr_start) &&
         address < reinterpret_cast<std::uintptr_t>(&__etext);
}

ReturnAddresses unwind_stack() {
  ReturnAddresses addresses{};
  std::span<std::uintptr_t> room{addresses};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* state) {
        auto& left = *static_cast<std::span<std::uintptr_t>*>(state);
        if (const std::uintptr_t address = _Unwind_GetIP(frame); !is_in_this_library(address)) {
          left.front() = address;
          left = left.subspan(1);
        }
        return left.empty() ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &room);
  return addresses;
}

struct PlaceInFile {
  std::uintptr_t address = 0;
  /// Null for generated code, and empty for the program itself.
  const char* path = nullptr;
};

/// Unlike dladdr(), this does not wait for a thread that is running a library's constructor.
PlaceInFile find_loaded_file(std::uintptr_t address) {
  PlaceInFile place{.address = address};
  dl_iterate_phdr(
      [](dl_phdr_info* file, std::size_t /*size*/, void* state) {
        auto& sought = *static_cast<PlaceInFile*>(state);
        const std::uintptr_t in_file = sought.address - file->dlpi_addr;
        for (const auto& segment : std::span{file->dlpi_phdr, file->dlpi_phnum}) {
          if (segment.p_type != PT_LOAD || in_file - segment.p_vaddr >= segment.p_memsz) continue;
          sought = {.address = in_file, .path = file->dlpi_name};
          return 1;
        }
        return 0;
      },
      &place);
  return place;
}

}  // namespace

CallSite& CallSite::here() {
  const ReturnAddresses addresses = unwind_stack();
  const Locked<CallSites> process;
  const auto [entry, is_new] = process->known.try_emplace(addresses);
  for (const std::uintptr_t address : addresses) {
    if (is_new && address != 0) entry->second.add_frame(address);
  }
  return entry->second;
}

void CallSite::add_frame(std::uintptr_t address) {
  constexpr std::uint64_t kShortId = (std::uint64_t{1} << 48U) - 1;
  const PlaceInFile place = find_loaded_file(address);
  if (place.path == nullptr) return;
  std::error_code ignored;
  const std::filesystem::path path = *place.path != '\0'
                                         ? std::filesystem::absolute(place.path, ignored)
                                         : std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::string name = path.filename();
  if (frames_.empty()) is_inside_librdmacm_ = name.starts_with("librdmacm");
  frames_ += joined(Hex{place.address}, ' ', path.string(), '\n');
  id_ = std::hash<std::string>{}(joined(id_, name, place.address))&kShortId;
}

}  // namespace rocemu::client
