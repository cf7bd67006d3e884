#include "emulator/capture/analysis/response_checker.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "wire/format.hpp"

namespace rocemu::analysis {
namespace {

/// The width of a range of message counts that is open at one end.
constexpr std::uint32_t kUnbounded = wire::Psn::kHalfSpace / 2;

}  // namespace

ResponseVerdict ResponseChecker::check(const CapturedPacket& response, PsnPosition position,
                                       LoggedRequest* request) {
  const wire::Family family = response.opcode().family();
  const bool carries_result = request != nullptr && request->takes_result_from(response);
  bool is_valid = check_psn_and_kind(response, position, request);
  if (is_valid && carries_result && family == wire::Family::kReadResponse)
    is_valid = reads_.check(response, position, *request);

  const std::optional<MsnSample> msn = is_valid ? sample_msn(response, position, request) : std::nullopt;
  const bool is_exact = msn && msn->is_exact();
  if (msn && !msns_.check(*msn) && is_exact) is_valid = false;
  // A wrong MSN may mean a wrong PSN. The value then belongs to another request, and must not be recorded.
  if (carries_result && family == wire::Family::kAtomicAcknowledge &&
      (is_valid || request->atomic_result_frame != 0))
    is_valid = check_atomic_result(response, *request) && is_valid;
  return {.is_violation = !is_valid, .has_exact_msn = is_exact && is_valid};
}

// Whether a response of this kind can have this PSN at all.
bool ResponseChecker::check_psn_and_kind(const CapturedPacket& response, PsnPosition position,
                                         const LoggedRequest* request) {
  const wire::Family family = response.opcode().family();
  // A QP may announce its credits with the PSN before its first.
  const bool is_before_start =
      position < (family == wire::Family::kAcknowledge && !response.syndrome().is_sequence_nak() ? -1 : 0);
  const bool has_whole_connection =
      flow_.cm_start_psn || (msns_.has_offset() && msns_.offset() == 0 &&
                             requests_.message_count().epoch == 0 && !quality_.starts_late());
  if (is_before_start && (has_whole_connection || position < -kLargestWindow)) {
    report_unsent(response, requests_.high());
    return false;
  }
  if (request == nullptr || request->is_violation) return true;

  const FindingLocation location{flow_.partner, response.frame, request->frame};
  if (response.syndrome().is_fatal_nak() && position < acks_.acknowledged() && !request->is_rd_atomic()) {
    findings_
        .add(Kind::kWrongPsn, location, "{} refuses the {} of frame {}, which it has already acknowledged.",
             flow_.receiver, request->fingerprint.opcode.name(), request->frame)
        .expected_and_seen(fmt::format("PSN {} or a later one", requests_.psn_at(acks_.acknowledged())),
                           describe(response.psn()));
    return false;
  }
  if (family == wire::Family::kAcknowledge || family == request->response_family() || request->lacks_headers)
    return true;
  findings_
      .add(Kind::kBadOpcode, location,
           "{} answers the {} of frame {} with the wrong kind of response, or has the wrong PSN.",
           flow_.receiver, request->fingerprint.opcode.name(), request->frame)
      .expected_and_seen(describe(request->response_family()), response.opcode().name());
  return false;
}

bool ResponseChecker::check_atomic_result(const CapturedPacket& response, LoggedRequest& request) {
  if (!response.has_all_headers()) return true;
  const std::uint64_t result = response.headers.atomic_ack.original;
  if (request.atomic_result_frame == 0) {
    request.atomic_result = result;
    request.atomic_result_frame = response.frame;
  }
  if (result == request.atomic_result) return true;
  findings_
      .add(
          Kind::kChangedAtomicResult, {flow_.partner, response.frame, request.atomic_result_frame},
          "{} answers the repeated {} at PSN {} with another value than at frame {}, so it has run it twice.",
          flow_.receiver, request.fingerprint.opcode.name(), response.psn(), request.atomic_result_frame)
      .expected_and_seen(fmt::format("{:#x}", request.atomic_result), fmt::format("{:#x}", result));
  return false;
}

std::optional<MsnSample> ResponseChecker::sample_msn(const CapturedPacket& response, PsnPosition position,
                                                     const LoggedRequest* request) const {
  if (!response.shows_aeth()) return std::nullopt;
  const MsnSample sample{.frame = response.frame, .psn = response.psn(), .msn = response.headers.aeth.msn};
  return request != nullptr ? bound_by_request(sample, response, position, *request)
                            : bound_without_request(sample, response, position);
}

std::optional<MsnSample> ResponseChecker::bound_by_request(MsnSample sample, const CapturedPacket& response,
                                                           PsnPosition position,
                                                           const LoggedRequest& request) const {
  const MessageCount& count = requests_.message_count();
  if (request.epoch != count.epoch) return std::nullopt;

  const bool is_ack = response.syndrome().kind() == wire::SyndromeKind::kAck;
  // A responder may count a read before its first response or after it.
  sample.least = is_ack && response.opcode().ends_message() ? request.messages : request.messages_before();
  sample.most = is_ack ? request.messages : sample.least;

  // The answer to a duplicate may count later messages too, and so may the NAK for a failure that shows late.
  // The capture need not show the duplicate, since the network can make one behind the capture point.
  const ReorderBuffer& held = requests_.held();
  const bool is_plain = response.opcode().family() == wire::Family::kAcknowledge;
  const bool may_answer_duplicate = request.is_repeated || quality_.has_unseen_past() ||
                                    (is_plain ? requests_.log().last_rd_atomic() > position || !held.empty()
                                              : position < request.next_response());
  const bool may_fail_late =
      response.syndrome().is_fatal_nak() && (request.is_rd_atomic() || request.end() < requests_.high());
  if (may_fail_late || (is_ack && may_answer_duplicate))
    sample.most = quality_.may_lack_requests() ? sample.least + kUnbounded
                                               : count.messages + static_cast<std::uint32_t>(held.size());
  return sample;
}

std::optional<MsnSample> ResponseChecker::bound_without_request(MsnSample sample,
                                                                const CapturedPacket& response,
                                                                PsnPosition position) const {
  const MessageCount& count = requests_.message_count();
  if (response.syndrome().is_sequence_nak() && position == requests_.next() && !count.is_epoch_new) {
    sample.least = sample.most = count.messages;
    return sample;
  }
  const bool may_count_later =
      quality_.starts_late() ||
      (flow_.has_rd_atomics && response.opcode().family() == wire::Family::kAcknowledge);
  if (position >= 0 || count.epoch > 0 || may_count_later || response.syndrome().is_fatal_nak())
    return std::nullopt;
  // The response is for a PSN before the capture's first request, so it cannot count that request, unless
  // that only asks for the rest of the same read.
  sample.least = -kUnbounded;
  sample.most = response.opcode().ends_message() ? 0 : 1;
  return sample;
}

bool ResponseChecker::could_answer(const CapturedPacket& response, PsnPosition position,
                                   const LoggedRequest& request) const {
  const bool was_asked_for = request.ack_request || request.fingerprint.opcode.ends_message() ||
                             response.syndrome().kind() != wire::SyndromeKind::kAck;
  const std::optional<MsnSample> msn = sample_msn(response, position, &request);
  return was_asked_for &&
         (!msn || msn->fits(msns_.offset()) || (!msns_.has_offset() && msn->msn > msn->most));
}

void ResponseChecker::report_unsent(const CapturedPacket& response, PsnPosition high) {
  const bool is_ack = response.syndrome().kind() == wire::SyndromeKind::kAck;
  const bool has_done_nothing =
      response.shows_aeth() && response.headers.aeth.msn == 0 && !acks_.has_responses();
  Finding& finding = findings_.add(
      is_ack ? Kind::kUnsentAcknowledged : Kind::kWrongPsn, {flow_.partner, response.frame},
      "{} {} PSN {}, which {} has not sent.{}", flow_.receiver, is_ack ? "acknowledges" : "sends a NAK for",
      response.psn(), flow_.sender,
      has_done_nothing ? " It has taken no message yet: do the two ends' first PSNs differ?" : "");
  if (std::abs(requests_.locate(response.psn()) - high) < kLargestWindow) quality_.mark_inconclusive(finding);

  const wire::Psn lowest = requests_.psn_at(std::min(acks_.acknowledged(), high - 1));
  const wire::Psn highest = requests_.psn_at(high - 1);
  const std::string sent = acks_.acknowledged() >= high - 1
                               ? fmt::format("PSN {}", highest)
                               : fmt::format("a PSN from {} to {}", lowest, highest);
  finding.expected_and_seen(high == 0 ? "no response yet" : sent, describe(response.psn()));
}

}  // namespace rocemu::analysis
