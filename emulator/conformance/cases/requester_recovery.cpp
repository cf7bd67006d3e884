// The peer as an RC requester whose packets or answers are lost, late or refused for now.
#include <utility>

#include "emulator/conformance/cases/groups.hpp"
#include "emulator/conformance/requester_script.hpp"

namespace rocemu::conformance {
namespace {

constexpr std::string_view kRetryRule =
    "A request is sent again as often as the retry count says, and then fails.";
constexpr std::string_view kRnrRetryRule =
    "A send is tried again as often as the RNR retry count says, and then fails.";
constexpr Syndrome kShortRnrNak = Syndrome::receiver_not_ready(1);

void expect_final_failure(CaseRun& run, RequesterScript& s, const PostedRequest& work, WcStatus status) {
  std::optional<PeerCompletion> completion;
  const Time deadline = run.answer_deadline();
  for (bool is_last_look = false; !completion && !is_last_look; completion = run.poll()) {
    is_last_look = run.now() >= deadline;
    if (const std::optional<ScriptPacket> packet = s.next_request(run.now() + run.quiet_time()))
      throw CaseFailure{fmt::format("{}, since the retries are used up", status),
                        describe(*packet) + " once more"};
  }
  if (!completion) throw CaseFailure{fmt::format("a completion with {}", status), "none"};
  expect_equal("a completion of work request", work.id, completion->id);
  expect_equal("the status", status, completion->status);
}

// Some adapters probe for a loss long before the timeout, and do not count those packets as retries. They
// must still give the peer all its time.
void expect_retries(CaseRun& run, std::uint8_t count, Time least_timeout) {
  constexpr int kMostProbes = 200;
  const std::uint8_t exponent = timeout_exponent_for(least_timeout);
  const Time timeout = wire::ack_timeout(exponent);
  RequesterScript s{run, {.timeout = exponent, .retry_count = count}};
  const Time start = run.now();
  const PostedRequest write = s.post(SendOpcode::kWrite, 8, {});
  Time last = s.expect(write.requests.front()).time;
  int repeats = 0;
  bool probes = false;
  std::optional<PeerCompletion> completion;
  for (bool is_over = false; !is_over;) {
    is_over = (completion = run.poll()).has_value() || run.now() > last + (4 * timeout) + run.patience;
    const Time ended_at = run.now();
    if (completion && ended_at - start < (count + 1) * timeout &&
        completion->status == WcStatus::kRetryExceeded)
      throw CaseFailure{
          fmt::format("{} timeouts of {} before it gives up", count + 1, in_microseconds(timeout)),
          "it give up within " + in_microseconds(ended_at - start)};
    // The last retries may still be on their way when the work fails.
    const auto pause = [&] {
      return is_over && repeats < count ? run.patience : std::min(timeout / 4, run.quiet_time());
    };
    while (const std::optional<ScriptPacket> again = s.next_request(ended_at + pause())) {
      expect_same(write.requests.front(), *again);
      probes |= again->time - std::exchange(last, again->time) < timeout / 2;
      if (++repeats > (probes ? kMostProbes : count))
        throw CaseFailure{fmt::format("{} retries", count), describe(*again) + " once more"};
    }
  }
  if (repeats < count) throw CaseFailure{fmt::format("{} retries", count), std::to_string(repeats)};
  if (!completion) throw CaseFailure{fmt::format("a completion with {}", WcStatus::kRetryExceeded), "none"};
  expect_equal("the status", WcStatus::kRetryExceeded, completion->status);
  if (repeats > count) run.note("it also sends again before the timeout, as adaptive retransmission does");
}

template <std::uint8_t Count>
void uses_up_retries(CaseRun& run) {
  expect_retries(run, Count, run.patience / 32);
}

template <std::uint8_t Count>
void uses_up_rnr_retries(CaseRun& run) {
  RequesterScript s{run, {.rnr_retry = Count}};
  const PostedRequest send = s.post(SendOpcode::kSend, 8);
  s.expect(send.requests);
  s.ack(send.first_psn(), kShortRnrNak);
  for (int retry = 0; retry < Count; ++retry) {
    s.expect_again(send.requests, send.first_psn(), wire::rnr_delay(1));
    s.ack(send.first_psn(), kShortRnrNak);
  }
  expect_final_failure(run, s, send, WcStatus::kRnrRetryExceeded);
}

/// An ACK with the PSN of the request itself, or with that of a write behind it.
template <SendOpcode Opcode, bool IsBeyond>
void asks_again_after_ack(CaseRun& run) {
  RequesterScript s{run};
  std::vector work{s.post(Opcode, 8)};
  if (IsBeyond) work.push_back(s.post(SendOpcode::kWrite, 8));
  Packets requests;
  for (const PostedRequest& each : work) requests.push_back(s.expect(each.requests.front()));
  s.ack(work.back().last_psn());
  run.expect_no_completion();
  // An ACK with the request's own PSN may also be ignored.
  if (IsBeyond) s.expect_again(requests, work.front().first_psn());
  for (const PostedRequest& each : work) s.answer(each);
  for (const PostedRequest& each : work) s.expect_done(each);
}

/// Sends an answer that must have no effect while the second of two writes is outstanding.
void expect_ignored(CaseRun& run, std::int32_t psn_offset, Syndrome syndrome) {
  RequesterScript s{run};
  s.serve(s.post(SendOpcode::kWrite, 2 * s.qp.mtu));
  const PostedRequest write = s.post(SendOpcode::kWrite, 8);
  s.expect(write.requests);
  s.ack(write.first_psn() + static_cast<std::uint32_t>(psn_offset), syndrome);
  run.expect_no_completion();
  if (s.next_request(run.now())) run.note("it sends again after an answer that it could ignore");
  s.answer(write);
  s.expect_done(write);
}

constexpr auto kRequesterRecoveryCases = std::to_array<ConformanceCase>({
    {"requester.go-back", kOnAcks, "After a sequence NAK, everything from its PSN on is sent again.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const std::array work{s.post(SendOpcode::kWrite, 8), s.post(SendOpcode::kWrite, 9),
                             s.post(SendOpcode::kWrite, 10)};
       const Packets packets = joined({work[0].requests, work[1].requests, work[2].requests});
       s.expect(packets);
       s.ack(work[1].first_psn(), kSequenceNak);
       s.expect_again(packets, work[1].first_psn());
       s.answer(work[2]);
       for (const PostedRequest& each : work) s.expect_done(each);
     }},
    {"requester.go-back-within-write", kOnAcks,
     "A retry from the middle of a write has the same opcodes and data as before.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const PostedRequest write = s.post(SendOpcode::kWrite, (3 * s.qp.mtu) + 5);
       s.expect(write.requests);
       s.ack(write.first_psn() + 2, kSequenceNak);
       s.expect_again(write.requests, write.first_psn() + 2);
       s.answer(write);
       s.expect_done(write);
     }},
    {"requester.go-back-within-send", kOnAcks, "A retry from the middle of a send works across the PSN wrap.",
     [](CaseRun& run) {
       RequesterScript s{run, {.psn = kNearWrap}};
       const PostedRequest send = s.post(SendOpcode::kSendWithImmediate, (3 * s.qp.mtu) + 5);
       s.expect(send.requests);
       s.ack(send.first_psn() + 1, kSequenceNak);
       s.expect_again(send.requests, send.first_psn() + 1);
       s.answer(send);
       s.expect_done(send);
     }},
    {"requester.nak-covers-earlier", kOnAcks,
     "A sequence NAK completes the work before its PSN, and not its own.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const std::array work{s.post(SendOpcode::kWrite, 8), s.post(SendOpcode::kWrite, 8)};
       for (const PostedRequest& each : work) s.expect(each.requests);
       s.ack(work[1].first_psn(), kSequenceNak);
       s.expect_done(work[0]);
       run.expect_no_completion();
     }},
    {"requester.old-ack", kOnAcks, "An ACK that comes again completes nothing.",
     [](CaseRun& run) { expect_ignored(run, -1, Syndrome::ack()); }},
    {"requester.old-nak", kOnAcks, "A NAK for what has since been acknowledged fails nothing.",
     [](CaseRun& run) { expect_ignored(run, -2, kAccessNak); }},
    {"requester.ack-for-unsent", kOnAcks, "An ACK for a PSN that has not been sent completes nothing.",
     [](CaseRun& run) { expect_ignored(run, 100, Syndrome::ack()); }},
    {"requester.timeout", kOnAcks,
     "A request that is not answered gets a whole ACK timeout for each attempt.",
     [](CaseRun& run) { expect_retries(run, 1, run.patience / 8); }},
    {"requester.timeout-read", kOnAcks, "A read that is not answered is sent again.",
     [](CaseRun& run) {
       const std::uint8_t exponent = timeout_exponent_for(run.patience / 8);
       RequesterScript s{run, {.timeout = exponent}};
       const PostedRequest read = s.post(SendOpcode::kRead, 8);
       s.expect(read.requests);
       s.expect_again(read.requests, read.first_psn(), 4 * wire::ack_timeout(exponent));
       s.answer(read);
       s.expect_done(read);
     }},
    {"requester.timeout-after-progress", kOnAcks,
     "After an ACK for a part of a message, the timer runs on for the rest.",
     [](CaseRun& run) {
       const std::uint8_t exponent = timeout_exponent_for(run.patience / 4);
       RequesterScript s{run, {.timeout = exponent}};
       const PostedRequest write = s.post(SendOpcode::kWrite, (2 * s.qp.mtu) + 5);
       s.expect(write.requests);
       s.ack(write.first_psn());
       s.serve_after_loss(write, write.first_psn() + 1, 4 * wire::ack_timeout(exponent));
       s.expect_done(write);
     }},
    {"requester.timeout-off", kOnAcks, "With the timeout 0, a requester waits for ever.",
     [](CaseRun& run) {
       RequesterScript s{run, {.timeout = 0, .retry_count = 0}};
       const PostedRequest write = s.post(SendOpcode::kWrite, 8);
       s.expect(write.requests);
       s.expect_silence(run.patience / 4);
       s.answer(write);
       s.expect_done(write);
     }},
    {"requester.retry-count-0", kOnRequesterErrors, kRetryRule, uses_up_retries<0>},
    {"requester.retry-count-2", kOnRequesterErrors, kRetryRule, uses_up_retries<2>},
    {"requester.retry-count-7", kOnAcks,
     "The retry count 7 means seven retries. Only the RNR count has a value for ever.", uses_up_retries<7>},
    {"requester.retry-count-naks", kOnAcks, "A sequence NAK uses up a retry, like a timeout.",
     [](CaseRun& run) {
       RequesterScript s{run, {.retry_count = 0}};
       const PostedRequest write = s.post(SendOpcode::kWrite, 8);
       s.expect(write.requests);
       s.ack(write.first_psn(), kSequenceNak);
       expect_final_failure(run, s, write, WcStatus::kRetryExceeded);
     }},
    {"requester.retry-count-refilled", kOnAcks, "Progress gives a requester all its retries again.",
     [](CaseRun& run) {
       RequesterScript s{run, {.retry_count = 1}};
       for (int round = 0; round < 3; ++round) {
         const PostedRequest write = s.post(SendOpcode::kWrite, 8);
         s.expect(write.requests);
         s.ack(write.first_psn(), kSequenceNak);
         s.expect_again(write.requests, write.first_psn());
         s.answer(write);
         s.expect_done(write);
       }
     }},
    {"requester.rnr-wait", kOnAcks,
     "After an RNR NAK, a requester waits at least as long as its timer code says.",
     [](CaseRun& run) {
       std::uint8_t code = 1;
       while (code < 31 && wire::rnr_delay(code) < run.quiet_time()) ++code;
       RequesterScript s{run};
       const PostedRequest send = s.post(SendOpcode::kSend, 8);
       s.expect(send.requests);
       const Time start = run.now();
       s.ack(send.first_psn(), Syndrome::receiver_not_ready(code));
       s.expect_after(send.requests.front(), start, wire::rnr_delay(code));
       s.answer(send);
       s.expect_done(send);
     }},
    {"requester.rnr-code-0", kOnAcks,
     "The RNR timer code 0 is the longest wait, 655 ms, and not the shortest.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const PostedRequest send = s.post(SendOpcode::kSend, 8);
       s.expect(send.requests);
       const Time start = run.now();
       s.ack(send.first_psn(), Syndrome::receiver_not_ready(0));
       const std::optional<ScriptPacket> again = s.next_request(start + (run.patience / 4));
       if (again && again->time < start + wire::rnr_delay(0))
         throw CaseFailure{"a wait of 655 ms", "the send again sooner"};
     }},
    {"requester.rnr-retry-0", kOnRequesterErrors, kRnrRetryRule, uses_up_rnr_retries<0>},
    {"requester.rnr-retry-2", kOnRequesterErrors, kRnrRetryRule, uses_up_rnr_retries<2>},
    {"requester.rnr-retry-7", kOnAcks,
     "The RNR retry count 7 means for ever, and RNR NAKs use up no other retries.",
     [](CaseRun& run) {
       RequesterScript s{run, {.retry_count = 1, .rnr_retry = 7}};
       const PostedRequest send = s.post(SendOpcode::kSend, 8);
       s.expect(send.requests);
       for (int retry = 0; retry < 10; ++retry) {
         s.ack(send.first_psn(), kShortRnrNak);
         s.expect_again(send.requests, send.first_psn(), wire::rnr_delay(1));
       }
       s.answer(send);
       s.expect_done(send);
     }},
    {"requester.rnr-retry-refilled", kOnAcks, "Progress gives a requester all its RNR retries again.",
     [](CaseRun& run) {
       RequesterScript s{run, {.rnr_retry = 1}};
       for (int round = 0; round < 3; ++round) {
         const PostedRequest send = s.post(SendOpcode::kSend, 8);
         s.expect(send.requests);
         s.ack(send.first_psn(), kShortRnrNak);
         s.expect_again(send.requests, send.first_psn(), wire::rnr_delay(1));
         s.answer(send);
         s.expect_done(send);
       }
     }},
    {"requester.ack-beyond-read", kOnAcks,
     "An ACK beyond a read means that its response is lost, so the read is sent again.",
     asks_again_after_ack<SendOpcode::kRead, true>},
    {"requester.ack-beyond-atomic", kOnAcks,
     "An ACK beyond an atomic means that its response is lost, so it is sent again.",
     asks_again_after_ack<SendOpcode::kFetchAdd, true>},
    {"requester.ack-for-read", kOnAcks, "A plain ACK with the PSN of a read is not its response.",
     asks_again_after_ack<SendOpcode::kRead, false>},
    {"requester.ack-for-atomic", kOnAcks, "A plain ACK with the PSN of an atomic is not its response.",
     asks_again_after_ack<SendOpcode::kFetchAdd, false>},
    {"requester.read-response-lost", kOnAcks,
     "After a gap in a read's responses, the requester asks again for what it lacks.",
     [](CaseRun& run) {
       const std::uint8_t exponent = timeout_exponent_for(2 * run.patience);
       RequesterScript s{run, {.timeout = exponent}};
       const Time timer_end = run.now() + wire::ack_timeout(exponent);
       const PostedRequest read = s.post(SendOpcode::kRead, (3 * s.qp.mtu) + 5);
       s.expect(read.requests);
       s.inject(Packets{read.responses[0], read.responses[2]});
       if (s.serve_rest_of_read(read, read.first_psn() + 1, 4 * wire::ack_timeout(exponent)) >= timer_end)
         run.note("it waits for its ACK timeout, where hardware asks again as soon as it sees the gap");
       s.expect_done(read);
     }},
    {"requester.read-response-repeated", kOnAcks, "A read response that comes again is not placed again.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const PostedRequest read = s.post(SendOpcode::kRead, (2 * s.qp.mtu) + 5);
       s.expect(read.requests);
       s.inject(Packets{read.responses[0], read.responses[1], read.responses[1], read.responses[2]});
       s.expect_done(read);
     }},
    {"requester.old-ack-within-read", kOnAcks,
     "An old ACK between the responses to a read does not disturb the read.",
     [](CaseRun& run) {
       RequesterScript s{run};
       const PostedRequest write = s.post(SendOpcode::kWrite, 8);
       s.serve(write);
       const PostedRequest read = s.post(SendOpcode::kRead, (2 * s.qp.mtu) + 5);
       s.expect(read.requests);
       s.inject(Packets{read.responses[0], s.acknowledgement(write.last_psn()), read.responses[1],
                        read.responses[2]});
       s.expect_done(read);
     }},
});

}  // namespace

CaseGroup requester_recovery_cases() { return kRequesterRecoveryCases; }

}  // namespace rocemu::conformance
