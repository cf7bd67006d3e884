#include "emulator/client/check/sanitizers.hpp"

#include <valgrind/memcheck.h>

#include <tuple>
#include <utility>

// ASan's interface. The symbols are weak, so they are null in a program without it.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void* __asan_region_is_poisoned(void* start, std::size_t size);
[[gnu::weak]] void __asan_get_shadow_mapping(std::size_t* scale, std::size_t* offset);
[[gnu::weak]] void __asan_report_error(void* pc, void* bp, void* sp, void* address, int is_write,
                                       std::size_t size);
[[gnu::weak]] int __sanitizer_get_ownership(const volatile void* block);
[[gnu::weak]] std::size_t __sanitizer_get_allocated_size(const volatile void* block);
[[gnu::weak]] int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void*,
                                                                              std::size_t),
                                                            void (*on_free)(const volatile void*));
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace rocemu::client::check {
namespace {

bool has_asan() { return __asan_region_is_poisoned != nullptr; }

/// ASan keeps one shadow byte for each eight of memory, whose value says why they are poisoned.
[[gnu::no_sanitize_address]] bool is_poisoned_by_program(std::uintptr_t address) {
  constexpr std::uint8_t kByUser = 0xF7;
  constexpr std::uint8_t kByContainer = 0xFC;
  std::size_t scale = 0;
  std::size_t offset = 0;
  __asan_get_shadow_mapping(&scale, &offset);
  const auto* shadow =
      static_cast<const std::uint8_t*>(pages::AddressRange{(address >> scale) + offset}.data());
  // A small value counts the bytes that are addressable, and the next shadow byte has the reason.
  const std::uint8_t reason = shadow[0] < (1U << scale) ? shadow[1] : shadow[0];
  return reason == kByUser || reason == kByContainer;
}

}  // namespace

bool is_under_valgrind() { return RUNNING_ON_VALGRIND != 0; }

bool has_sanitizer() { return has_asan() || is_under_valgrind(); }

std::optional<std::uintptr_t> first_unaddressable(pages::AddressRange range) {
  if (range.is_empty()) return std::nullopt;
  const ValgrindSilence silence;
  const std::uintptr_t found =
      has_asan() ? reinterpret_cast<std::uintptr_t>(__asan_region_is_poisoned(range.data(), range.size()))
                 : VALGRIND_CHECK_MEM_IS_ADDRESSABLE(range.start, range.size());
  return found != 0 ? std::optional{found} : std::nullopt;
}

std::optional<std::uintptr_t> first_unallocated(pages::AddressRange range) {
  constexpr std::uintptr_t kGranule = 8;
  constexpr std::uintptr_t kLongestSearch = 4096;
  if (!has_asan()) return first_unaddressable(range);
  // ASan reads all the shadow of a range before it looks for the first byte, so the range goes in pieces.
  while (!range.is_empty()) {
    const pages::AddressRange piece = range.within({range.start, range.start + kLongestSearch});
    const std::optional<std::uintptr_t> found = first_unaddressable(piece);
    if (found && !is_poisoned_by_program(*found)) return found;
    range.start = found ? (*found | (kGranule - 1)) + 1 : piece.end;
  }
  return std::nullopt;
}

void report_to_sanitizer(pages::AddressRange range, bool is_write) {
  if (!has_asan()) {
    std::ignore = VALGRIND_CHECK_MEM_IS_ADDRESSABLE(range.start, range.size());
    return;
  }
  void* const frame = __builtin_frame_address(0);
  __asan_report_error(__builtin_return_address(0), frame, frame, range.data(), is_write ? 1 : 0,
                      range.size());
}

bool is_uninitialised(std::uintptr_t address) {
  constexpr unsigned kSuccess = 1;
  std::uint8_t undefined_bits = 0;
  return VALGRIND_GET_VBITS(address, &undefined_bits, 1) == kSuccess && undefined_bits != 0;
}

void mark_initialised(pages::AddressRange range) {
  std::ignore = VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(range.start, range.size());
}

void hook_free(void (*on_free)(pages::AddressRange)) {
  static void (*installed)(pages::AddressRange) = nullptr;
  if (!has_asan() || std::exchange(installed, on_free) != nullptr) return;
  __sanitizer_install_malloc_and_free_hooks(
      [](const volatile void* /*block*/, std::size_t /*size*/) {},
      [](const volatile void* block) {
        if (__sanitizer_get_ownership(block) == 0) return;
        const auto start = reinterpret_cast<std::uintptr_t>(block);
        installed({start, start + __sanitizer_get_allocated_size(block)});
      });
}

ValgrindSilence::ValgrindSilence() { VALGRIND_DISABLE_ERROR_REPORTING; }

ValgrindSilence::~ValgrindSilence() { VALGRIND_ENABLE_ERROR_REPORTING; }

}  // namespace rocemu::client::check
