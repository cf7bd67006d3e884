#include "emulator/client/check/send_tracker.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <ranges>

#include "emulator/abi/operations.hpp"
#include "emulator/client/check/sanitizers.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::check {
namespace {

using namespace std::chrono_literals;
using abi::Check;

/// Programs drain a CQ until it is empty and then go on, so one empty poll is not yet a wait.
constexpr unsigned kEmptyPollsOfWait = 4;
constexpr auto kShortestHold = 100us;

/// The kernel makes the copy, since the program may unmap the memory at any time. False if it has.
bool read_own_memory(const PostedWork& work, std::span<std::byte> into) {
  std::array<iovec, abi::kMaxSges> pieces{};
  std::size_t count = 0;
  for (const PostedWork::Buffer& buffer : work.buffers())
    pieces.at(count++) = {buffer.range.data(), buffer.range.size()};
  const iovec whole{into.data(), into.size()};
  const ValgrindSilence silence;
  const long copied = syscall(SYS_process_vm_readv, gettid(), &whole, 1, pieces.data(), count, 0);
  if (static bool has_warned = false; copied < 0 && errno != EFAULT && !std::exchange(has_warned, true))
    os::log(os::LogLevel::kWarn,
            "send buffers are not checked for changes, because process_vm_readv is forbidden");
  return copied == std::ssize(into);
}

std::size_t size_of(const PostedWork& work) {
  std::size_t size = 0;
  for (const PostedWork::Buffer& buffer : work.buffers()) size += buffer.range.size();
  return size;
}

}  // namespace

std::chrono::microseconds HoldPolicy::limit_for(const CallSite& site) const {
  constexpr abi::Flags kNeedingHold{Check::kSendBufferChanged, Check::kStaleMr, Check::kMrInUse};
  const auto found = sites_.find(&site);
  const unsigned reached = found != sites_.end() ? found->second.limits_reached : 0;
  const int slowdown = is_under_valgrind() ? 20 : 1;
  if (!(run_settings().enabled & kNeedingHold).empty())
    return slowdown * std::max(50'000us / (1 << std::min(reached, 16U)), kShortestHold);
  // The user of a sanitizer has asked for no delays, so these stay short and stop at the first that is felt.
  const bool is_held = has_sanitizer() && run_settings().checks(Check::kFreedMemory) && reached == 0;
  return is_held ? slowdown * 5000us : 0us;
}

bool HoldPolicy::take_single_turn(const CallSite& site) {
  unsigned& turns = sites_[&site].single_turns;
  return turns > 0 && std::exchange(turns, turns - 1) > 0;
}

std::vector<std::byte> BufferCopies::take(std::size_t size) try {
  std::vector<std::byte> copy;
  if (!spares_.empty()) {
    copy = std::move(spares_.back());
    spares_.pop_back();
  }
  copy.resize(size);
  taken_bytes_ += size;
  return copy;
} catch (const std::bad_alloc&) {
  return {};
}

void BufferCopies::give_back(std::vector<std::byte> copy) {
  constexpr std::size_t kMostSpares = 256;
  constexpr std::size_t kLargestSpare = std::size_t{256} << 10U;
  taken_bytes_ -= copy.size();
  if (!copy.empty() && copy.capacity() <= kLargestSpare && spares_.size() < kMostSpares)
    spares_.push_back(std::move(copy));
}

bool BufferCopies::are_too_large() const { return taken_bytes_ > (std::size_t{256} << 20U); }

void SendTracker::add(std::uint32_t end, CallSite* site) {
  if (copies_.are_too_large()) release_all();
  if (site == nullptr || !is_ready()) return hold(end, nullptr);
  *sq_.identity.last_post = mrs_.count_post();
  const Send* last = nullptr;
  for (std::uint32_t index = end_; index != end; ++index) {
    if (track(index, *site)) last = &sends_.back();
    if (index + 1 == end || (last != nullptr && last->is_signalled))
      hold(index + 1, std::exchange(last, nullptr));
  }
}

void SendTracker::hold(std::uint32_t end, const Send* last) {
  end_ = end;
  const Instant now = std::chrono::steady_clock::now();
  HeldPost& post = held_.emplace_back(HeldPost{.end = end, .not_before = now, .posted_at = now});
  if (perturbation_ && is_ready()) post.not_before += perturbation_->next_delay();
  if (last == nullptr || policy_.limit_for(last->work.site()) == 0us) return;
  post.site = &last->work.site();
  post.thread = ProgramThread::current();
  post.cpu_at_post = post.thread.cpu_time().value_or(0ns);
  post.is_signalled = last->is_signalled;
  post.goes_singly = !last->copy.empty() && policy_.take_single_turn(*post.site);
}

bool SendTracker::track(std::uint32_t index, CallSite& site) {
  const abi::SendWqeHeader header = sq_.ring.load(index);
  Send send{.index = index,
            .work = {sq_.identity, traits_of(header.opcode).name, sq_.wr_id_at(index), site,
                     sges_in(sq_.ring, index), mrs_},
            .brings_data = brings_data(header.opcode),
            .is_signalled = header.flags.has(abi::SendFlag::kSignalled)};
  if (send.work.buffers().empty()) return false;

  send.work.check_allocations(send.brings_data);
  // A program may wait for a read by watching its buffer, so Valgrind cannot wait for the completion.
  if (send.brings_data) send.work.mark_as_received();
  const bool is_filled_later = header.flags.has(abi::SendFlag::kFence) && follows_read_into_it(send.work);
  if (!send.brings_data && !is_filled_later && run_settings().checks(Check::kSendBufferChanged)) {
    send.copy = copies_.take(size_of(send.work));
    if (!read_own_memory(send.work, send.copy)) copies_.give_back(std::exchange(send.copy, {}));
  }
  sends_.push_back(std::move(send));
  ++unpublished_;
  return true;
}

bool SendTracker::follows_read_into_it(const PostedWork& work) const {
  const auto overlaps = [&](const PostedWork::Buffer& filled) {
    return std::ranges::any_of(work.buffers(), [&](const PostedWork::Buffer& own) {
      return !own.range.within(filled.range).is_empty();
    });
  };
  return std::ranges::any_of(sends_, [&](const Send& earlier) {
    return earlier.brings_data && std::ranges::any_of(earlier.work.buffers(), overlaps);
  });
}

bool SendTracker::note_wait(bool blocks) {
  const ProgramThread caller = ProgramThread::current();
  bool is_still_held = false;
  bool follows_signalled = unpolled_.has_value();
  for (HeldPost& post : held_) {
    if (post.site != nullptr && post.thread == caller) {
      if (post.goes_singly && follows_signalled)
        post.was_passed_over = true;
      else if (blocks || ++post.empty_polls >= kEmptyPollsOfWait)
        post.site = nullptr;
    }
    follows_signalled |= post.is_signalled;
    is_still_held |= post.site == nullptr || post.thread == caller;
  }
  return is_still_held;
}

// On a busy machine a thread may lose its core between a post and its mistake. So the limit counts only the
// time in which the thread has run or has chosen to sleep.
Instant SendTracker::look_at_thread(HeldPost& post, Instant now) {
  const std::chrono::microseconds limit = policy_.limit_for(*post.site);
  if (now < post.posted_at + limit) return post.posted_at + limit;
  const std::optional<std::chrono::nanoseconds> used = post.thread.cpu_time();
  // A thread that is seen asleep only once may have been waiting for the checker's own lock.
  if (used && *used - post.cpu_at_post < limit / 2 && used != post.cpu_when_asleep) {
    if (!post.thread.wants_to_run()) post.cpu_when_asleep = used;
    return now + std::max(limit / 16, kShortestHold / 2);
  }
  if (post.was_passed_over)
    policy_.end_single_turns(*post.site);
  else
    policy_.shorten(*post.site);
  for (HeldPost& later : held_) {
    if (later.thread == post.thread && later.posted_at + limit <= now) later.site = nullptr;
  }
  return now;
}

Instant SendTracker::release_due(Instant now) {
  std::optional<std::uint32_t> end;
  Instant next = Instant::max();
  for (; !held_.empty(); held_.pop_front()) {
    HeldPost& post = held_.front();
    const Instant due = std::max(post.site != nullptr ? look_at_thread(post, now) : now, post.not_before);
    if (due > now) {
      next = due;
      break;
    }
    end = post.end;
  }
  if (end) release_up_to(*end);
  return next;
}

void SendTracker::release_all() {
  if (held_.empty()) return;
  held_.clear();
  release_up_to(end_);
}

void SendTracker::release_users_of(const MrRecord& mr) {
  bool is_used = false;
  for (Send& send : sends_ | std::views::drop(sends_.size() - unpublished_)) {
    if (is_ready() && std::ranges::any_of(send.work.buffers(), [&](const PostedWork::Buffer& each) {
          return each.mr.get() == &mr;
        }))
      is_used = send.was_unsent = true;
  }
  if (is_used) release_all();
}

void SendTracker::release_up_to(std::uint32_t end) {
  const auto is_before_end = [&](const Send& send) {
    return static_cast<std::int32_t>(end - send.index) > 0;
  };
  for (; unpublished_ > 0 && is_before_end(sends_[sends_.size() - unpublished_]); --unpublished_)
    inspect(sends_[sends_.size() - unpublished_]);
  sq_.ring.header().produced.store(end);
  sq_.identity.device.ring_doorbell(sq_.qpn);
}

void SendTracker::inspect(Send& send) {
  if (send.is_signalled) unpolled_ = send.index;
  // A QP that has failed reads no more buffers, and the program may know that from an event.
  if (is_ready()) {
    send.work.check_allocations(send.brings_data);
    send.work.check_pages(mrs_);
    if (!send.copy.empty()) compare_with_copy(send);
  }
  copies_.give_back(std::exchange(send.copy, {}));
}

void SendTracker::compare_with_copy(const Send& send) {
  std::vector<std::byte> now = copies_.take(send.copy.size());
  if (read_own_memory(send.work, now) && std::memcmp(now.data(), send.copy.data(), now.size()) != 0 &&
      is_ready() && is_new_finding(Check::kSendBufferChanged, send.work.site())) {
    const auto [was, is] = std::ranges::mismatch(send.copy, now);
    const PostedWork::Buffer& first = send.work.buffers().front();
    send_to_run({.check = Check::kSendBufferChanged,
                 .subject = sq_.identity.name,
                 .text = joined("the buffer of the ", send.work.name(), " (", now.size(), " bytes from ",
                                Hex{first.range.start}, ") changed before the device had read it: byte ",
                                was - send.copy.begin(), " went from ", Hex{std::to_integer<unsigned>(*was)},
                                " to ", Hex{std::to_integer<unsigned>(*is)}),
                 .first = {"posted", &send.work.site()},
                 .second = {"registered", &first.mr->registered_at}});
  }
  copies_.give_back(std::move(now));
}

void SendTracker::complete(const abi::Cqe& cqe) {
  if (unpolled_ && static_cast<std::int32_t>(cqe.tag - *unpolled_) >= 0) unpolled_.reset();
  for (; sends_.size() > unpublished_ && static_cast<std::int32_t>(cqe.tag - sends_.front().index) >= 0;
       sends_.pop_front()) {
    const Send& send = sends_.front();
    const bool is_own = send.index == cqe.tag;
    if (is_own && cqe.status == abi::WcStatus::kFlushed) {
      if (send.was_unsent) send.work.judge_teardown();
    } else if (is_own && cqe.status == abi::WcStatus::kLocalProtectionError) {
      send.work.report_deregistration("the request has failed with LOC_PROT_ERR");
    } else if (send.was_unsent) {
      send.work.report_deregistration("only luck let the request complete");
    } else if (is_own && send.brings_data && cqe.status == abi::WcStatus::kSuccess && is_ready()) {
      send.work.check_allocations(/*is_write=*/true);
    }
  }
}

void SendTracker::discard_all() {
  for (Send& send : sends_) {
    if (send.was_unsent) send.work.judge_teardown();
    copies_.give_back(std::move(send.copy));
  }
  sends_.clear();
  held_.clear();
  unpublished_ = 0;
  unpolled_.reset();
}

void SendTracker::judge_at_exit() const {
  for (const Send& send : sends_) {
    if (send.was_unsent) send.work.report_deregistration("the program never tore that QP down");
  }
}

}  // namespace rocemu::client::check
