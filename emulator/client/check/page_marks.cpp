#include "emulator/client/check/page_marks.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "emulator/client/check/sanitizers.hpp"

// The system calls are made directly, because sanitizers turn mlock() off, and this library hooks the others.
namespace rocemu::client::check {
namespace {

using pages::AddressRange;

auto interval_of(AddressRange range) {
  return boost::icl::interval<std::uintptr_t>::right_open(range.start, range.end);
}

AddressRange page_at(std::uintptr_t address) { return AddressRange{address, address + 1}.outer_pages(); }

bool lock_pages(AddressRange range) { return syscall(SYS_mlock, range.start, range.size()) == 0; }
void unlock_pages(AddressRange range) { syscall(SYS_munlock, range.start, range.size()); }

/// Linux refuses to invalidate locked pages, and otherwise does nothing for this call.
bool has_any_mark(AddressRange range) {
  const ValgrindSilence silence;
  return syscall(SYS_msync, range.start, range.size(), MS_ASYNC | MS_INVALIDATE) != 0 && errno == EBUSY;
}

AddressRange first_marked_page(AddressRange range) {
  while (range.size() > page_at(range.start).size()) {
    const AddressRange half{range.start, page_at(range.start + (range.size() / 2)).start};
    range = has_any_mark(half) ? half : AddressRange{half.end, range.end};
  }
  return range;
}

/// A page of a file or of shared memory comes back as the same page after MADV_DONTNEED.
bool survives_discarding(AddressRange page) {
  unsigned char residence = 0;
  unlock_pages(page);
  syscall(SYS_madvise, page.start, page.size(), MADV_DONTNEED);
  return syscall(SYS_mincore, page.start, page.size(), &residence) == 0 && (residence & 1U) != 0 &&
         lock_pages(page);
}

}  // namespace

bool PageMarks::add(AddressRange range) {
  range = range.outer_pages();
  try {
    if (!budget_.take_split()) return false;
  } catch (const std::system_error&) {
    return false;
  }
  mrs_per_page_.add({interval_of(range), 1});
  // The kernel leaves huge pages and device memory unmarked, and does not say so.
  if (lock_pages(range) && has_any_mark(page_at(range.start)) && has_any_mark(page_at(range.end - 1)))
    return true;
  remove(range);
  return false;
}

void PageMarks::remove(AddressRange range) {
  AddressRange rest = range.outer_pages();
  mrs_per_page_.subtract({interval_of(rest), 1});
  const auto [first, last] = mrs_per_page_.equal_range(interval_of(rest));
  for (auto kept = first; kept != last; ++kept) {
    if (kept->first.lower() > rest.start) unlock_pages({rest.start, kept->first.lower()});
    rest.start = kept->first.upper();
  }
  if (!rest.is_empty()) unlock_pages(rest);
}

std::vector<AddressRange> PageMarks::lost_in(AddressRange range) const {
  std::vector<AddressRange> lost;
  const auto [first, last] = mrs_per_page_.equal_range(interval_of(range));
  for (auto marked = first; marked != last; ++marked) {
    AddressRange rest = range.within({marked->first.lower(), marked->first.upper()});
    while (const std::optional<AddressRange> run = first_unmarked(rest))
      rest.start = lost.emplace_back(*run).end;
  }
  return lost;
}

void PageMarks::renew(AddressRange range) const {
  const auto [first, last] = mrs_per_page_.equal_range(interval_of(range));
  for (auto marked = first; marked != last; ++marked)
    lock_pages(range.within({marked->first.lower(), marked->first.upper()}));
}

std::optional<AddressRange> first_unmarked(AddressRange range) {
  if (range.is_empty()) return std::nullopt;
  AddressRange page = page_at(range.start);
  while (page.start < range.end && has_any_mark(page)) page = page_at(page.end);
  if (page.start >= range.end) return std::nullopt;
  const AddressRange rest = AddressRange{page.start, range.end}.outer_pages();
  return has_any_mark(rest) ? AddressRange{rest.start, first_marked_page(rest).start} : rest;
}

int advise_marked_pages(AddressRange range, int advice) {
  range = range.outer_pages();
  const bool discards = advice == MADV_DONTNEED || advice == MADV_REMOVE;
  const bool is_hint = advice == MADV_FREE || advice == MADV_COLD || advice == MADV_PAGEOUT;
  if (!(discards || is_hint) || !has_any_mark(range)) {
    errno = EINVAL;
    return -1;
  }
  if (is_hint || (advice == MADV_DONTNEED && survives_discarding(first_marked_page(range)))) return 0;
  unlock_pages(range);
  return static_cast<int>(syscall(SYS_madvise, range.start, range.size(), advice));
}

}  // namespace rocemu::client::check
