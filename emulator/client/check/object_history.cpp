#include "emulator/client/check/object_history.hpp"

#include <map>

#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"

namespace rocemu::client::check {

void ObjectHistory::add(const void* object, std::string_view kind, const CheckedDevice* device,
                        CallSite& site) {
  live_.insert_or_assign(object, Record{.kind = kind, .device = device, .created_at = &site});
}

void ObjectHistory::remove(const void* object, void* storage, CallSite& site) {
  const auto node = live_.extract(object);
  if (!node || !run_settings().checks(abi::Check::kUseAfterDestroy)) return ::operator delete(storage);
  remember(object, {.kind = node.mapped().kind, .destroyed_at = &site, .storage = storage});
}

void ObjectHistory::remove_all(const CheckedDevice& device, const void* context, CallSite& site) {
  if (const auto found = live_.find(context); found != live_.end()) found->second.device = nullptr;
  report_leaks(&device);
  std::erase_if(live_, [&](const auto& entry) {
    const auto& [object, record] = entry;
    if (record.device != &device) return false;
    if (run_settings().checks(abi::Check::kUseAfterDestroy))
      remember(object, {.kind = record.kind, .destroyed_at = &site});
    return true;
  });
}

void ObjectHistory::remember(const void* object, const Record& record) {
  constexpr std::size_t kMostRemembered = 16384;
  destroyed_.emplace(object, record);
  in_order_of_destruction_.push_back(object);
  if (in_order_of_destruction_.size() <= kMostRemembered) return;
  ::operator delete(destroyed_.extract(in_order_of_destruction_.front()).mapped().storage);
  in_order_of_destruction_.pop_front();
}

void ObjectHistory::report_use(const void* object, std::string_view use, CallSite& site) const {
  const auto found = destroyed_.find(object);
  if (found == destroyed_.end() || !is_new_finding(abi::Check::kUseAfterDestroy, site)) return;
  const Record& record = found->second;
  send_to_run({.check = abi::Check::kUseAfterDestroy,
               .subject = joined(record.kind, " at ", object),
               .text = joined(use, record.storage != nullptr ? " after it was destroyed"
                                                             : " after its device was closed"),
               .first = {"used", &site},
               .second = {"destroyed", record.destroyed_at}});
}

void ObjectHistory::report_leaks(const CheckedDevice* closed) const {
  if (!run_settings().checks(abi::Check::kLeak)) return;
  std::map<std::pair<CallSite*, std::string_view>, std::uint64_t> counts;
  for (const auto& [object, record] : live_) {
    // librdmacm keeps its devices open for good.
    const bool is_librdmacms = record.created_at->is_inside_librdmacm() &&
                               (record.kind == "device" || record.kind == "protection domain");
    if (!is_librdmacms && (closed == nullptr || record.device == closed))
      ++counts[{record.created_at, record.kind}];
  }
  for (const auto& [origin, count] : counts) {
    const auto& [site, kind] = origin;
    if (!is_new_finding(abi::Check::kLeak, *site)) continue;
    send_to_run({.check = abi::Check::kLeak,
                 .number = count,
                 .subject = counted(count, kind),
                 .text = closed != nullptr ? "still alive when the device was closed" : "still alive at exit",
                 .first = {"created", site}});
  }
}

}  // namespace rocemu::client::check
