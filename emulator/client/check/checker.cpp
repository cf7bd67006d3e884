#include "emulator/client/check/checker.hpp"

#include <pthread.h>

#include <ranges>
#include <set>

#include "emulator/client/check/cq_perturbation.hpp"
#include "emulator/client/check/sanitizers.hpp"
#include "emulator/client/common/hook.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"

namespace rocemu::client::check {
namespace {

using std::chrono::steady_clock;

constinit thread_local bool holds_checker_lock = false;
/// Fork handlers free memory, and a child's may do so while its copy of a lock is held for good.
constinit thread_local bool is_forking = false;
/// Saves a thread that has nothing held the lock on each empty poll.
constinit thread_local bool may_have_held_posts = false;

bool wants_checks() {
  const RunSettings& settings = run_settings();
  // Valgrind must learn of received bytes even if its checks are suppressed.
  return settings.has(abi::RunOption::kCheck) ||
         (has_sanitizer() && (!settings.enabled.empty() || is_under_valgrind()));
}

}  // namespace

/// The checks make system calls that the verbs do not, so this also keeps errno and holds off cancellation.
class Checker::Lock {
 public:
  explicit Lock(Checker& checker) : lock_{checker.mutex_} { holds_checker_lock = true; }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { holds_checker_lock = false; }

 private:
  ErrnoGuard errno_guard_;
  NoCancellation no_cancellation_;
  std::scoped_lock<SignalProofMutex> lock_;
};

Checker::Checker() : has_checks_{wants_checks()} {}

void Checker::start_if_wanted() {
  if (get() != nullptr || !(wants_checks() || run_settings().has(abi::RunOption::kPerturb))) return;
  const std::scoped_lock lock{process_mutex()};
  if (get() != nullptr) return;
  instance = new Checker;
  // A child can use none of its parent's queues or MRs, and has neither its thread nor its marks. The
  // parent's checker may be in mid-change, so the child cannot destroy it.
  pthread_atfork([] { is_forking = true; }, [] { is_forking = false; },
                 [] {
                   auto* const fresh = new Checker;
                   fresh->inherited_ = instance.exchange(fresh);
                   is_forking = false;
                 });
  if (run_settings().checks(abi::Check::kFreedMemory)) hook_free(note_freed);
}

void Checker::note_created(const void* object, std::string_view kind, const CheckedDevice& device) {
  if (!run_settings().has(abi::RunOption::kCheck)) return;
  CallSite& site = CallSite::here();
  const Lock lock{*this};
  objects_.add(object, kind, &device, site);
}

void Checker::note_destroyed(const void* object, void* storage) {
  if (!run_settings().has(abi::RunOption::kCheck)) return ::operator delete(storage);
  CallSite& site = CallSite::here();
  const Lock lock{*this};
  objects_.remove(object, storage, site);
}

void Checker::note_cm_created(const void* object, std::string_view kind) {
  if (!run_settings().checks(abi::Check::kLeak)) return;
  CallSite& site = CallSite::here();
  const Lock lock{*this};
  // librdmacm may destroy what it has made for itself with calls that no hook sees.
  if (!site.is_inside_librdmacm()) objects_.add(object, kind, nullptr, site);
}

void Checker::note_cm_destroyed(const void* object) {
  const Lock lock{*this};
  objects_.forget(object);
}

bool Checker::refuses_use(const void* object, std::string_view preposition, std::string_view user) {
  if (!run_settings().checks(abi::Check::kUseAfterDestroy)) return false;
  const Lock lock{*this};
  if (!objects_.is_destroyed(object)) return false;
  objects_.report_use(object, joined("it was passed ", preposition, ' ', user), CallSite::here());
  return true;
}

void Checker::note_closing(const void* context, CheckedDevice& device) {
  const Lock lock{*this};
  const auto is_of_device = [&](const auto& entry) { return &entry.second.sq().identity.device == &device; };
  for (auto& [queue, tracker] : sqs_ | std::views::filter(is_of_device)) {
    tracker.release_all();
    holding_.erase(&tracker);
  }
  std::erase_if(sqs_, is_of_device);
  std::erase_if(rqs_, [&](const auto& entry) { return &entry.second.device() == &device; });
  for (const MrTable::Mr& mr : mrs_.remove_all(device)) remote_.remove(*mr);
  if (run_settings().has(abi::RunOption::kCheck)) objects_.remove_all(device, context, CallSite::here());
}

void Checker::admit_mr(const CheckedDevice& device, const abi::RegisterMr& request,
                       std::optional<std::uint32_t> replaced_key) {
  const Lock lock{*this};
  mrs_.admit(request, replaced_key ? mrs_.find(device, *replaced_key).get() : nullptr);
}

void Checker::add_mr(CheckedDevice& device, abi::CreatedKey created, const abi::RegisterMr& request) {
  if (!has_checks_ || request.is_null != 0) return;
  CallSite& site = CallSite::here();
  const Lock lock{*this};
  const MrTable::Mr mr = mrs_.add(device, created, request, site);
  check_allocation_of(*mr);
  if (mr->can_be_written_by_peers() && !request.is_implicit()) mark_initialised(mr->memory);
  remote_.add(mr);
  if (!remote_.is_empty() && thread_.start()) thread_.wake_by(next_scan_);
}

void Checker::prepare_to_remove_mr(const CheckedDevice& device, std::uint32_t key) {
  const Lock lock{*this};
  const MrTable::Mr mr = mrs_.find(device, key);
  if (!mr) return;
  for (SendTracker* tracker : holding_) tracker->release_users_of(*mr);
  remote_.remove(*mr);
}

void Checker::remove_mr(const CheckedDevice& device, std::uint32_t key, bool is_replaced) {
  CallSite* site = has_checks_ && !is_replaced ? &CallSite::here() : nullptr;
  const Lock lock{*this};
  if (MrTable::Mr mr = mrs_.find(device, key)) mrs_.remove(std::move(mr), site);
}

void Checker::add_sq(const void* queue, const TrackedSq& sq) {
  const bool is_perturbed = run_settings().has(abi::RunOption::kPerturb);
  const Lock lock{*this};
  sqs_.try_emplace(queue, sq, mrs_, policy_, copies_,
                   is_perturbed ? std::optional{next_perturbation()} : std::nullopt);
}

void Checker::add_rq(const void* queue, const QueueIdentity& identity,
                     const std::atomic<abi::QpState>* state) {
  const Lock lock{*this};
  if (has_checks_) rqs_.try_emplace(queue, identity, state, mrs_, receives_in_flight_);
}

void Checker::remove_queue(const void* queue) {
  const Lock lock{*this};
  if (const auto found = sqs_.find(queue); found != sqs_.end()) {
    found->second.release_all();
    holding_.erase(&found->second);
    sqs_.erase(found);
  }
  rqs_.erase(queue);
}

void Checker::discard_wqes(const void* queue) {
  const Lock lock{*this};
  if (const auto found = sqs_.find(queue); found != sqs_.end()) found->second.discard_all();
  if (const auto found = rqs_.find(queue); found != rqs_.end()) found->second.discard_all();
}

bool Checker::post_sends(const void* queue, std::uint32_t end) {
  CallSite* site = has_checks_ ? &CallSite::here() : nullptr;
  const Lock lock{*this};
  const auto found = sqs_.find(queue);
  if (found == sqs_.end()) return false;
  SendTracker& tracker = found->second;
  look_at_targets(tracker, end);
  mrs_.mark_reallocated_targets();
  tracker.add(end, site);
  if (const Instant next = tracker.release_due(steady_clock::now()); !tracker.holds_any()) {
    holding_.erase(&tracker);
  } else if (thread_.start()) {
    holding_.insert(&tracker);
    thread_.wake_by(next);
    may_have_held_posts = true;
  } else {
    tracker.release_all();
  }
  return true;
}

// A message often tells the peer where to write, so this is the last moment to see that the place is gone.
void Checker::look_at_targets(const SendTracker& tracker, std::uint32_t end) {
  constexpr unsigned kMrsPerPost = 4;
  if (remote_.is_empty()) return;
  remote_.look_at_next(kMrsPerPost);
  const abi::SendRing& ring = tracker.sq().ring;
  for (std::uint32_t index = tracker.end(); index != end; ++index) {
    const abi::SendWqeHeader header = ring.load(index);
    std::uint64_t length = header.inline_length;
    for (const abi::Sge& sge : sges_in(ring, index)) length += sge.length;
    if (header.rkey != 0) remote_.look_at_target(header.rkey, header.remote_address, length);
  }
}

void Checker::post_receive(const void* queue, std::uint32_t tag, std::uint64_t wr_id,
                           std::span<const abi::Sge> sges) {
  if (!has_checks_) return;
  CallSite& site = CallSite::here();
  const Lock lock{*this};
  if (const auto found = rqs_.find(queue); found != rqs_.end()) found->second.add(tag, wr_id, sges, site);
}

void Checker::release_sends(const void* queue) {
  const Lock lock{*this};
  if (const auto found = sqs_.find(queue); found != sqs_.end()) found->second.release_all();
}

void Checker::release_all_sends() {
  const Lock lock{*this};
  hand_over_held_posts();
}

void Checker::hand_over_held_posts() {
  std::set<CheckedDevice*> rung;
  for (SendTracker* tracker : std::exchange(holding_, {})) {
    tracker->release_all();
    rung.insert(&tracker->sq().identity.device);
  }
  for (CheckedDevice* device : rung) device->await_doorbell();
}

void Checker::note_completion(const void* queue, const abi::Cqe& cqe) {
  if (!has_checks_) return;
  const Lock lock{*this};
  // Programs that need this suppression reuse a buffer when some message arrives, as UCX does when both sides
  // connect at once. On hardware their WQE has left by then, so holding it any longer would send wrong data.
  if (run_settings().has(abi::RunOption::kCheck) && !run_settings().checks(abi::Check::kSendBufferChanged) &&
      cqe.is_receive())
    hand_over_held_posts();
  mrs_.mark_reallocated_targets();
  if (const auto sq = sqs_.find(queue); sq != sqs_.end()) sq->second.complete(cqe);
  if (const auto rq = rqs_.find(queue); rq != rqs_.end()) rq->second.complete(cqe);
}

bool Checker::may_hold_posts_of_this_thread() { return may_have_held_posts && !holds_checker_lock; }

void Checker::note_wait(bool blocks) {
  if (!may_hold_posts_of_this_thread()) return;
  const Lock lock{*this};
  may_have_held_posts = false;
  for (SendTracker* tracker : holding_) may_have_held_posts |= tracker->note_wait(blocks);
  thread_.wake_by(release_due());
}

Instant Checker::release_due() {
  const Instant now = steady_clock::now();
  Instant next = Instant::max();
  std::erase_if(holding_, [&](SendTracker* tracker) {
    next = std::min(next, tracker->release_due(now));
    return !tracker->holds_any();
  });
  return next;
}

Instant Checker::work_in_background() {
  constexpr std::chrono::milliseconds kScanInterval{10};
  constexpr unsigned kMrsPerScan = 16;
  holds_checker_lock = true;
  if (remote_.is_empty()) return release_due();
  if (steady_clock::now() >= next_scan_) {
    remote_.look_at_next(kMrsPerScan);
    remote_.collect_next(kMrsPerScan);
    next_scan_ = steady_clock::now() + kScanInterval;
  }
  return std::min(release_due(), next_scan_);
}

void Checker::note_freed(pages::AddressRange block) {
  Checker& checker = *get();
  if (holds_checker_lock || is_forking || !checker.remote_.has_mr_starting_in(block)) return;
  const Lock lock{checker};
  checker.remote_.note_freed(block);
}

bool Checker::has_other_threads() {
  const Lock lock{*this};
  return count_live_threads() != (thread_.is_running() ? 2 : 1);
}

int Checker::change_page_locks(pages::AddressRange range, const std::function<int()>& change) {
  int result = 0;
  int error = 0;
  {
    const Lock lock{*this};
    mrs_.change_page_locks(range, [&] {
      result = change();
      error = errno;
    });
  }
  errno = error;
  return result;
}

void Checker::finish_at_exit() {
  // A sanitizer may have called exit() from inside a check.
  if (holds_checker_lock) return;
  const Lock lock{*this};
  hand_over_held_posts();
  for (const auto& [queue, tracker] : sqs_) tracker.judge_at_exit();
  for (const auto& [queue, tracker] : rqs_) tracker.judge_at_exit();
  remote_.collect_next(SIZE_MAX);
  objects_.report_leaks_at_exit();
}

}  // namespace rocemu::client::check
