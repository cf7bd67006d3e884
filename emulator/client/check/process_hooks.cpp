// The checker's hooks on the C library: the end of the process, and the calls that `PageMarks` would upset.
#include <sys/mman.h>

#include <cstdlib>

#include "emulator/client/check/checker.hpp"
#include "emulator/client/common/hook.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::check {
namespace {

/// Other libraries destroy their objects in destructors that run after this one. A handler that is added now
/// runs after all of them.
[[gnu::destructor]] void finish_checks_after_destructors() {
  if (Checker::get() != nullptr)
    on_exit([](int /*status*/, void* /*argument*/) { Checker::get()->finish_at_exit(); }, nullptr);
}

bool marks_pages() { return Checker::get() != nullptr && run_settings().checks(abi::Check::kStaleMr); }

pages::AddressRange range_at(const void* address, std::size_t length) {
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  return {start, start + length};
}

template <typename Change>
int change_locks(pages::AddressRange range, Change change) {
  return marks_pages() ? Checker::get()->change_page_locks(range, change) : change();
}

}  // namespace

ROCEMU_HOOK(int, madvise, (void* address, std::size_t length, int advice)) {
  const int result = ROCEMU_NEXT(madvise)(address, length, advice);
  if (result == 0 || errno != EINVAL || !marks_pages()) return result;
  return advise_marked_pages(range_at(address, length), advice);
}

ROCEMU_HOOK(int, mlock, (const void* address, std::size_t length)) {
  return change_locks(range_at(address, length).outer_pages(),
                      [&] { return ROCEMU_NEXT(mlock)(address, length); });
}

ROCEMU_HOOK(int, mlock2, (const void* address, std::size_t length, unsigned flags)) {
  return change_locks(range_at(address, length).outer_pages(),
                      [&] { return ROCEMU_NEXT(mlock2)(address, length, flags); });
}

ROCEMU_HOOK(int, munlock, (const void* address, std::size_t length)) {
  return change_locks(range_at(address, length).outer_pages(),
                      [&] { return ROCEMU_NEXT(munlock)(address, length); });
}

ROCEMU_HOOK(int, mlockall, (int flags)) {
  if ((flags & MCL_FUTURE) != 0 && run_settings().checks(abi::Check::kStaleMr))
    os::log(os::LogLevel::kWarn,
            "after mlockall(MCL_FUTURE), stale-mr cannot tell new pages from registered ones");
  return change_locks({0, UINTPTR_MAX}, [&] { return ROCEMU_NEXT(mlockall)(flags); });
}

ROCEMU_HOOK(int, munlockall, ()) {
  return change_locks({0, UINTPTR_MAX}, [] { return ROCEMU_NEXT(munlockall)(); });
}

}  // namespace rocemu::client::check
