#include "emulator/client/check/receive_tracker.hpp"

#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"

namespace rocemu::client::check {

void ReceivesInFlight::add(const PostedWork& receive, const std::string& queue) {
  constexpr abi::Check kCheck = abi::Check::kOverlappingReceives;
  if (!run_settings().checks(kCheck)) return;
  for (const PostedWork::Buffer& buffer : receive.buffers()) {
    const auto after = by_start_.lower_bound(buffer.range.end);
    const Entry* nearest = after != by_start_.begin() ? &std::prev(after)->second : nullptr;
    if (nearest == nullptr || nearest->end <= buffer.range.start) {
      by_start_.emplace_hint(after, buffer.range.start, Entry{buffer.range.end, &receive});
    } else if (is_new_finding(kCheck, receive.site())) {
      send_to_run({.check = kCheck,
                   .subject = queue,
                   .text = joined("the ", buffer.range.size(), " bytes at ", Hex{buffer.range.start},
                                  " of the ", receive.name(), " overlap the ", nearest->receive->name(),
                                  " that is still in flight, so one message can overwrite another"),
                   .first = {"posted", &receive.site()},
                   .second = {"the other was posted", &nearest->receive->site()}});
    }
  }
}

void ReceivesInFlight::remove(const PostedWork& receive) {
  for (const PostedWork::Buffer& buffer : receive.buffers()) {
    const auto found = by_start_.find(buffer.range.start);
    if (found != by_start_.end() && found->second.receive == &receive) by_start_.erase(found);
  }
}

void ReceiveTracker::add(std::uint32_t tag, std::uint64_t wr_id, std::span<const abi::Sge> sges,
                         CallSite& site) {
  // The device never touches the memory of a receive that it flushes.
  if (is_stopped()) return;
  *queue_.last_post = mrs_.count_post();
  const PostedWork& receive = by_tag_.try_emplace(tag, queue_, "RECV", wr_id, site, sges, mrs_).first->second;
  in_flight_.add(receive, queue_.name);
  receive.check_allocations(/*is_write=*/true);
  // Receives are often far larger than their messages, so the other pages wait for the completion.
  receive.check_pages(mrs_, 1);
}

void ReceiveTracker::complete(const abi::Cqe& cqe) {
  const auto found = by_tag_.find(cqe.tag);
  if (found == by_tag_.end() || cqe.status == abi::WcStatus::kFlushed) return discard(cqe.tag);
  const PostedWork& receive = found->second;
  if (cqe.status == abi::WcStatus::kLocalProtectionError) {
    receive.report_deregistration("the receive has failed with LOC_PROT_ERR");
    receive.check_pages(mrs_);
  } else if (cqe.status == abi::WcStatus::kSuccess && cqe.opcode == abi::CqeOpcode::kReceive) {
    // Once its QP is in ERR a program may free its buffers, and only then drain the CQ.
    if (!is_stopped()) {
      receive.check_allocations(/*is_write=*/true, cqe.byte_length);
      receive.check_pages(mrs_, cqe.byte_length);
    }
    receive.mark_as_received(cqe.byte_length);
  }
  in_flight_.remove(receive);
  by_tag_.erase(found);
}

void ReceiveTracker::discard(std::uint32_t tag) {
  const auto found = by_tag_.find(tag);
  if (found == by_tag_.end()) return;
  found->second.judge_teardown();
  in_flight_.remove(found->second);
  by_tag_.erase(found);
}

void ReceiveTracker::discard_all() {
  while (!by_tag_.empty()) discard(by_tag_.begin()->first);
}

void ReceiveTracker::judge_at_exit() const {
  for (const auto& [tag, receive] : by_tag_) {
    if (is_stopped())
      receive.judge_teardown();
    else
      receive.report_deregistration("the program never tore that queue down");
  }
}

}  // namespace rocemu::client::check
