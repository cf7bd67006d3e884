// ASan and Valgrind, if the program runs under one. Neither can see DMA, so the library tells them of it.
#pragma once

#include <cstddef>
#include <optional>

#include "emulator/client/pages/memory_map.hpp"

namespace rocemu::client::check {

bool is_under_valgrind();
bool has_sanitizer();

/// The first byte that the program itself could not touch without a report.
std::optional<std::uintptr_t> first_unaddressable(pages::AddressRange range);
/// The first byte that lies outside every allocation. Under ASan this passes over what an allocator or a
/// container of the program's own has poisoned inside one.
std::optional<std::uintptr_t> first_unallocated(pages::AddressRange range);

/// Has the tool report an access to unaddressable memory, with the allocation's history. ASan ends the
/// process.
void report_to_sanitizer(pages::AddressRange range, bool is_write);
void mark_initialised(pages::AddressRange range);
bool is_uninitialised(std::uintptr_t address);

/// Under ASan, `on_free` is called for each block that is about to be freed. Valgrind has no such hook.
void hook_free(void (*on_free)(pages::AddressRange block));

/// Keeps Valgrind from reporting the system calls of a scope. It takes some for reads of the pages that they
/// name.
class ValgrindSilence {
 public:
  ValgrindSilence();
  ValgrindSilence(const ValgrindSilence&) = delete;
  ValgrindSilence& operator=(const ValgrindSilence&) = delete;
  ~ValgrindSilence();
};

}  // namespace rocemu::client::check
