#include "emulator/client/check/memory_checks.hpp"

#include "emulator/client/check/sanitizers.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"

namespace rocemu::client::check {
namespace {

using abi::Check;
using pages::AddressRange;

std::string describe_range(AddressRange range) {
  return joined(range.size(), " bytes at ", Hex{range.start});
}

/// Whether the range is what rounding one allocation out to that alignment would give.
bool is_rounded_allocation(AddressRange memory, std::size_t alignment) {
  if (memory.start % alignment != 0 || memory.end % alignment != 0) return false;
  if (memory.size() > alignment)
    return !first_unallocated({memory.start + alignment - 1, memory.end - alignment + 1});
  for (std::uintptr_t address = memory.start; address < memory.end; ++address) {
    if (!first_unallocated({address, address + 1})) return true;
  }
  return false;
}

/// Registration caches round a buffer out to whole pages, and that of UCX to 16 bytes.
bool may_come_from_a_cache(AddressRange memory) {
  const std::size_t page = AddressRange{memory.start, memory.start + 1}.outer_pages().size();
  return is_rounded_allocation(memory, page) || is_rounded_allocation(memory, 16);
}

}  // namespace

PostedWork::PostedWork(const QueueIdentity& queue, std::string_view operation, std::uint64_t wr_id,
                       CallSite& site, std::span<const abi::Sge> sges, const MrTable& mrs)
    : queue_{&queue}, operation_{operation}, wr_id_{wr_id}, site_{&site} {
  for (const abi::Sge& sge : sges) {
    MrTable::Mr mr = sge.length > 0 ? mrs.find(queue.device, sge.key) : nullptr;
    if (mr && mr->deregistered_at != nullptr) {
      if (is_new_finding(Check::kUseAfterDestroy, site))
        send_to_run(
            {.check = Check::kUseAfterDestroy,
             .subject = mr->name(),
             .text = joined("its lkey is in the ", name(), " on ", queue.name, ", after ibv_dereg_mr"),
             .first = {"posted", &site},
             .second = {"deregistered", mr->deregistered_at}});
    } else if (const auto range = mr ? mr->locate(sge.address, sge.length) : std::nullopt) {
      buffers_.push_back({std::move(mr), *range});
    }
  }
}

std::string PostedWork::name() const { return joined(operation_, " with wr_id ", wr_id_); }

template <typename Visit>
void PostedWork::visit_first(std::uint64_t length, Visit visit) const {
  for (const Buffer& buffer : buffers_) {
    const std::uint64_t size = std::min<std::uint64_t>(length, buffer.range.size());
    if (size > 0 && buffer.mr->deregistered_at == nullptr)
      visit(*buffer.mr, AddressRange{buffer.range.start, buffer.range.start + size});
    length -= size;
  }
}

void PostedWork::check_allocations(bool is_write, std::uint64_t length) const {
  if (!has_sanitizer()) return;
  visit_first(length, [&](MrRecord& mr, AddressRange range) {
    const std::optional<std::uintptr_t> bad = first_unaddressable(range);
    mr.has_reported_use |= bad.has_value();
    if (!bad || !is_new_finding(Check::kFreedMemory, *site_)) return;
    send_to_run(
        {.check = Check::kFreedMemory,
         .subject = queue_->name,
         .text = joined("the ", name(), is_write ? " writes " : " reads ", describe_range(range),
                        ", and from ", Hex{*bad}, " on that memory has been freed or was never allocated"),
         .first = {"posted", site_},
         .second = {"registered", &mr.registered_at}});
    report_to_sanitizer({*bad, range.end}, is_write);
  });
}

void PostedWork::check_pages(MrTable& mrs, std::uint64_t length) const {
  visit_first(length, [&](MrRecord& mr, AddressRange range) {
    const std::optional<AddressRange> lost = mrs.first_lost(mr, range);
    mr.has_reported_use |= lost.has_value();
    if (!lost || !is_new_finding(Check::kStaleMr, *site_)) return;
    send_to_run(
        {.check = Check::kStaleMr,
         .subject = mr.name(),
         .text = joined(
             "the ", name(), " on ", queue_->name, " uses its ", describe_range(*lost),
             ", which were unmapped or replaced after it was registered. Hardware would use the old pages"),
         .first = {"posted", site_},
         .second = {"registered", &mr.registered_at}});
  });
}

void PostedWork::mark_as_received(std::uint64_t length) const {
  for (const Buffer& buffer : buffers_) {
    const std::uint64_t size = std::min<std::uint64_t>(length, buffer.range.size());
    mark_initialised({buffer.range.start, buffer.range.start + size});
    length -= size;
  }
}

const MrRecord* PostedWork::deregistered_mr() const {
  const auto found =
      std::ranges::find_if(buffers_, [](const Buffer& each) { return each.mr->deregistered_at != nullptr; });
  return found != buffers_.end() ? found->mr.get() : nullptr;
}

void PostedWork::report_deregistration(std::string_view consequence) const {
  const MrRecord* mr = deregistered_mr();
  if (mr == nullptr || !is_new_finding(Check::kMrInUse, *mr->deregistered_at)) return;
  send_to_run({.check = Check::kMrInUse,
               .subject = mr->name(),
               .text = joined("it was deregistered while the ", name(), " on ", queue_->name,
                              " still used it, and ", consequence),
               .first = {"deregistered", mr->deregistered_at},
               .second = {"posted", site_}});
}

void PostedWork::judge_teardown() const {
  if (const MrRecord* mr = deregistered_mr();
      mr != nullptr && *queue_->last_post > mr->deregistered_after_post)
    report_deregistration("the program went on posting there");
}

void check_allocation_of(const MrRecord& mr) {
  if (!has_sanitizer() || !mr.is_pinned || !run_settings().checks(Check::kMrOverrun)) return;
  const std::optional<std::uintptr_t> bad = first_unallocated(mr.memory);
  if (!bad || may_come_from_a_cache(mr.memory) || !is_new_finding(Check::kMrOverrun, mr.registered_at))
    return;
  send_to_run({.check = Check::kMrOverrun,
               .subject = mr.name(),
               .text = joined("the byte at offset ", *bad - mr.memory.start, " lies outside any allocation"),
               .first = {"registered", &mr.registered_at}});
  report_to_sanitizer({*bad, mr.memory.end}, mr.access.has(abi::Access::kLocalWrite));
}

}  // namespace rocemu::client::check
