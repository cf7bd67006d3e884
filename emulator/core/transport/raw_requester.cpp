#include "emulator/core/transport/raw_requester.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "wire/ip_headers.hpp"
#include "wire/offloads.hpp"

namespace rocemu::transport {
namespace {

bool is_tso(const SendWqe& wqe) { return wqe.request.opcode == abi::SendOpcode::kTso; }

std::uint32_t frames_for(const SendWqe& wqe) {
  return is_tso(wqe) && wqe.length > 0 ? ((wqe.length - 1) / wqe.request.tso_mss) + 1 : 1;
}

WqeFailure too_long(const SendWqe& wqe, std::size_t size, std::size_t most) {
  return {.status = abi::WcStatus::kLocalLengthError,
          .reason = fmt::format("{} {} bytes, and the port's MTU allows {}",
                                is_tso(wqe) ? "tso.hdr_sz and tso.mss make frames of" : "the frame has", size,
                                most)};
}

std::optional<WqeFailure> check_form(const SendWqe& wqe) {
  using enum abi::WcStatus;
  if (!is_tso(wqe)) {
    if (wqe.length >= wire::kEthernetHeaderSize) return std::nullopt;
    return WqeFailure{kLocalLengthError, "the frame is shorter than an Ethernet header"};
  }
  if (std::optional<std::string> fault = wire::find_fault_in_tso_header(wqe.inline_data))
    return WqeFailure{kLocalQpOperationError, std::move(*fault)};
  if (wqe.request.tso_mss == 0) return WqeFailure{kLocalQpOperationError, "tso.mss is zero"};
  if (wqe.length <= abi::kMaxTsoPayload) return std::nullopt;
  return WqeFailure{kLocalLengthError, fmt::format("max_tso is {}", abi::kMaxTsoPayload)};
}

}  // namespace

bool RawRequester::transmit(FrameBatch& batch, Time /*now*/) {
  while (!is_drained() || state_.may_start_sends()) {
    const std::size_t room = path_.room_in(batch);
    if (room == 0) break;
    Drafts drafts;
    draft_frames(batch, room, drafts);
    finish_frames(drafts, batch);
    if (const auto failure = sq_.size() > 0 ? sq_[0].failure : std::nullopt) {
      frames_sent_ = 0;
      sq_.fail_oldest(*failure);
    }
    if (drafts.frames.size() < room) break;
  }
  return false;
}

void RawRequester::draft_frames(const FrameBatch& batch, std::size_t room, Drafts& drafts) {
  std::uint32_t index = frames_sent_;
  for (std::size_t position = 0; drafts.frames.size() < room && (index > 0 || state_.may_start_sends());) {
    SendWqe* wqe = position < sq_.size() ? &sq_[position] : sq_.take(path_, {});
    if (wqe == nullptr) return;
    if (index == 0 && !wqe->failure) wqe->failure = check_form(*wqe);
    if (!wqe->failure) draft_frame(*wqe, index, batch.next_buffer(drafts.frames.size()), drafts);
    if (wqe->failure) return;
    index = drafts.frames.back().ends_wqe ? 0 : index + 1;
    position += index == 0 ? 1 : 0;
  }
}

void RawRequester::draft_frame(SendWqe& wqe, std::uint32_t index, MutableBytes buffer, Drafts& drafts) const {
  const std::uint32_t most = is_tso(wqe) ? wqe.request.tso_mss : wqe.length;
  const wire::TsoSegment part{.index = index,
                              .offset = index * most,
                              .size = std::min(most, wqe.length - (index * most)),
                              .is_last = index + 1 == frames_for(wqe)};
  const std::size_t header_size = is_tso(wqe) ? wqe.inline_data.size() : 0;
  const std::size_t size = header_size + part.size;
  if (size > buffer.size()) {
    const std::size_t longest = wire::kEthernetHeaderSize + path_.port().ethernet_mtu();
    wqe.failure = too_long(wqe, size, std::min(longest, buffer.size()));
    return;
  }

  const std::size_t reads_before = drafts.reads.bytes();
  const MutableBytes data = buffer.subspan(header_size, part.size);
  if (is_tso(wqe)) wire::write_tso_header(wqe.inline_data, part, buffer);
  if (wqe.request.flags.has(abi::SendFlag::kInline)) {
    copy_bytes(wqe.inline_data, data);
  } else if (const auto error = drafts.reads.add(sq_.pd(), wqe.buffer(), part.offset, data)) {
    drafts.reads.take_back_to(reads_before);
    return wqe.fail_on(*error);
  }
  drafts.frames.push_back({.size = size, .reads_end = drafts.reads.bytes(), .ends_wqe = part.is_last});
}

void RawRequester::finish_frames(Drafts& drafts, FrameBatch& batch) {
  const memory::DmaResult read = drafts.reads.run();
  Counters& counters = path_.port().counters;
  const CompletionQueue::Batch together{*sq_.cq()};
  for (const DraftedFrame& draft : drafts.frames) {
    if (read.error && draft.reads_end > read.bytes) return sq_[0].fail_on(*read.error);
    const MutableBytes padded = batch.next_buffer().first(std::max(draft.size, wire::kMinEthernetFrameSize));
    const MutableBytes frame = padded.first(draft.size);
    if (!fits_mtu(frame)) return;
    if (is_tso(sq_[0]) || sq_[0].request.flags.has(abi::SendFlag::kIpChecksum))
      wire::fill_in_checksums(frame);
    std::ranges::fill(padded.subspan(draft.size), std::byte{});
    batch.add_raw(padded.size());
    counters.add(Counter::kRawFramesSent);
    if (is_tso(sq_[0])) counters.add(Counter::kTsoSegments);
    frames_sent_ = draft.ends_wqe ? 0 : frames_sent_ + 1;
    if (draft.ends_wqe) sq_.complete_oldest(abi::WcStatus::kSuccess);
  }
}

// A frame with a VLAN tag may be four bytes longer, which is not known until the frame has been read.
bool RawRequester::fits_mtu(Bytes frame) {
  const std::size_t most = wire::ethernet_size_of_own_frame(frame) + path_.port().ethernet_mtu();
  if (frame.size() > most) sq_[0].failure = too_long(sq_[0], frame.size(), most);
  return frame.size() <= most;
}

}  // namespace rocemu::transport
