#include "emulator/capture/analysis/read_response_checker.hpp"

#include <utility>

#include "wire/format.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::analysis {

bool ReadResponseChecker::check(const CapturedPacket& response, PsnPosition position,
                                const LoggedRequest& read) {
  if (read.lacks_headers) return true;
  const wire::Opcode opcode = response.opcode();
  const auto index = static_cast<std::uint32_t>(position - read.position);
  // The first response would have shown the MTU. Without it, the read's span is a guess.
  if (index > 0 && index + 1 != read.span && !requests_.mtu().is_certain && opcode.ends_message() &&
      !opcode.starts_message())
    return false;
  if (!check_opcode(response, index, read) || !check_length(response, index, read)) return false;

  if (read.is_repeated && !opcode.starts_message() && position == read.resumed_at &&
      position != previous_.position + 1 && !std::exchange(has_reported_middle_start_, true)) {
    findings_.add(Kind::kSoftRoce, {flow_.partner, response.frame},
                  "{} answers a resumed read starting with {}, as Linux soft-RoCE does.", flow_.receiver,
                  opcode.name());
  }
  return check_sequence(response, position, read);
}

bool ReadResponseChecker::check_opcode(const CapturedPacket& response, std::uint32_t index,
                                       const LoggedRequest& read) {
  const wire::Opcode opcode = response.opcode();
  const bool is_last = index + 1 == read.span;
  // A read that is resumed in part gets responses that start and end anywhere. The capture may have missed
  // the resuming request, unless this response runs straight on from the one before.
  const bool may_be_resumed = read.is_repeated || index != read.responses;
  const bool starts_well =
      index == 0 ? opcode.starts_message() || read.starts_epoch : !opcode.starts_message() || may_be_resumed;
  const bool ends_well = is_last ? opcode.ends_message() : !opcode.ends_message() || read.is_repeated;
  if (starts_well && ends_well) return true;

  const wire::Opcode expected = wire::Opcode::for_data(wire::Service::kRc, wire::Family::kReadResponse,
                                                       wire::position_in_message(index == 0, is_last), false);
  report(Kind::kBadOpcode, "opcode or PSN", response, index, read)
      .expected_and_seen(expected.name(), opcode.name())
      .needs_complete_capture = index > 0 && ends_well;
  return false;
}

bool ReadResponseChecker::check_length(const CapturedPacket& response, std::uint32_t index,
                                       const LoggedRequest& read) {
  // A flush and an atomic write are answered like a read of no bytes.
  const std::uint32_t length = read.family() == wire::Family::kReadRequest ? read.target.length : 0;
  const std::uint32_t size = wire::payload_size_at(length, requests_.mtu().bytes, index);
  const bool may_end_resumed_part = read.is_repeated && response.opcode().ends_message() &&
                                    index + 1 != read.span && response.payload_size < size;
  if (response.payload_size == size || may_end_resumed_part) return true;
  report(Kind::kBadLength, "length", response, index, read)
      .expected_and_seen(counted(size, "byte"), counted(response.payload_size, "byte"));
  return false;
}

// If two different responses have one PSN though nothing was asked twice, the one that broke the sequence is
// wrong. But the capture may have missed a second request, or have begun between the two.
bool ReadResponseChecker::check_sequence(const CapturedPacket& response, PsnPosition position,
                                         const LoggedRequest& read) {
  const Step step{response.frame, position, previous_.position + 1, response.payload_digest};
  const Step previous = std::exchange(previous_, step);
  if (read.is_repeated || read.has_last_response) return true;

  if (jump_ && jump_->position == position) {
    if (jump_->payload_digest != step.payload_digest) report_wrong_psn(*jump_, read);
    jump_.reset();
  } else if (position == previous.position && previous.payload_digest != step.payload_digest) {
    report_wrong_psn(step, read);
    return false;
  } else if (position > step.expected && step.expected == read.next_response()) {
    jump_ = step;
  }
  return true;
}

Finding& ReadResponseChecker::report(Kind kind, std::string_view field, const CapturedPacket& response,
                                     std::uint32_t index, const LoggedRequest& read) {
  return findings_.add(kind, {flow_.partner, response.frame, read.frame},
                       "response {} of {} to the read of frame {} has the wrong {}.", index + 1, read.span,
                       read.frame, field);
}

void ReadResponseChecker::report_wrong_psn(const Step& step, const LoggedRequest& read) {
  findings_
      .add(Kind::kWrongPsn, {flow_.partner, step.frame, read.frame},
           "a response from {} to the read of frame {} has the wrong PSN.", flow_.receiver, read.frame)
      .expected_and_seen(describe(requests_.psn_at(step.expected)), describe(requests_.psn_at(step.position)))
      .needs_complete_capture = true;
}

}  // namespace rocemu::analysis
