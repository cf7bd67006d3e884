#include "emulator/client/verbs/event_sources.hpp"

#include "emulator/client/check/checker.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"

namespace rocemu::client::verbs {

void EventSources::remove(abi::Handle handle, std::string_view verb) {
  constexpr abi::Check kCheck = abi::Check::kUnacknowledgedEvents;
  // Another thread may be about to acknowledge the event, also on a busy machine.
  constexpr std::chrono::seconds kTimeForOtherThreads{10};

  std::unique_lock lock{mutex_};
  Source& source = sources_[handle];
  const void* const object = std::exchange(source.object, nullptr);
  const auto is_free = [&] { return source.completion_events == 0 && source.async_events == 0; };
  const auto omission = [&] {
    return source.completion_events > 0
               ? "the program has not called ibv_ack_cq_events for " +
                     counted(source.completion_events, "event") + " from ibv_get_cq_event"
               : "the program has not called ibv_ack_async_event for " +
                     counted(source.async_events, "event") + " from ibv_get_async_event";
  };

  if (!is_free() && run_settings().checks(kCheck)) {
    if (check::Checker::get()->has_other_threads())
      acknowledged_.wait_for(lock, kTimeForOtherThreads, is_free);
    if (!is_free() && is_new_finding(kCheck, CallSite::here()))
      send_to_run({.check = kCheck,
                   .subject = joined(verb, " of ", object),
                   .text = omission() + ", so on hardware this call never returns",
                   .first = {"destroyed", &CallSite::here()}});
  } else if (!acknowledged_.wait_until(lock, time_to_explain_wait(), is_free)) {
    explain_wait(verb, omission());
    acknowledged_.wait(lock, is_free);
  }
  sources_.erase(handle);
}

}  // namespace rocemu::client::verbs
