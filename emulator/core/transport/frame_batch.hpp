// The transmit buffers of one turn, which QPs fill from the front.
//
// A packet with payload is first drafted: its headers are written and its DMA is noted. `fill` then reads all
// the payloads with one access to the client's memory, and adds the ICRCs.
#pragma once

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <optional>
#include <span>

#include "emulator/core/memory/dma_batch.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::transport {

/// The most frames that a device sends or receives in one step.
inline constexpr std::size_t kBurstSize = memory::kMaxPieces;

/// The first packet whose payload could not be read.
struct PayloadReadFailure {
  wire::Psn psn;
  memory::AccessError error;
};

/// A message's payload. It is in client memory, or in `inline_data` if `pd` is null.
struct PayloadSource {
  const memory::Pd* pd = nullptr;
  memory::SgList buffer{};
  Bytes inline_data{};
};

class FrameBatch {
 public:
  /// Each buffer holds `wire::kMaxFrameSize` bytes. One that is used is shrunk to its frame.
  explicit FrameBatch(std::span<MutableBytes> buffers)
      : buffers_{buffers.first(std::min(buffers.size(), kBurstSize))} {}

  std::size_t size() const { return size_; }
  std::size_t bytes() const { return bytes_; }
  std::size_t room() const { return end_ - size_; }

  /// What one QP may add in its turn.
  struct Allowance {
    std::size_t frames = kBurstSize;
    /// If this is false, the QP only answers its peer, and repeats what it has sent before.
    bool has_new_requests = true;
  };
  void allow(Allowance allowance) {
    end_ = std::min(buffers_.size(), size_ + allowance.frames);
    admits_new_requests_ = allowance.has_new_requests;
    has_refused_request_ = false;
  }
  bool admits_new_request() {
    has_refused_request_ = !admits_new_requests_;
    return admits_new_requests_;
  }
  /// Whether `admits_new_request` has said no since the last call of `allow`.
  bool has_refused_request() const { return has_refused_request_; }

  /// What later stages need to know about a frame, so that they need not parse it.
  struct Summary {
    wire::Psn psn;
    /// Zero for a frame that no client's QP has sent.
    wire::Qpn sender{};
    wire::Opcode opcode;
    wire::Syndrome syndrome;
    /// A raw packet QP has sent it, so it has no PSN, opcode or syndrome.
    bool is_raw = false;
  };
  std::span<Summary> summaries() { return {summaries_.data(), size_}; }
  std::span<const MutableBytes> frames() const { return buffers_.first(size_); }
  MutableBytes frame(std::size_t index) const { return buffers_[index]; }

  void add(const wire::HeaderTemplate& outer, const wire::TransportHeaders& headers, Bytes payload = {}) {
    summarise(headers);
    commit(wire::build_frame(buffers_[size_], outer, headers, payload));
  }
  void add(const wire::Route& route, const wire::TransportHeaders& headers, Bytes payload = {}) {
    add(wire::HeaderTemplate{route}, headers, payload);
  }

  void add_copy(Bytes frame) {
    copy_bytes(frame, buffers_[size_]);
    summaries_.emplace_back();
    commit(buffers_[size_].first(frame.size()));
  }

  /// Adds the frame of that size which a raw packet QP has written into the next buffer.
  void add_raw(std::size_t size) {
    summaries_.push_back({.is_raw = true});
    commit(buffers_[size_].first(size));
  }

  /// Where the next frame goes, or the one that many places after it.
  MutableBytes next_buffer(std::size_t ahead = 0) const { return buffers_[size_ + ahead]; }
  /// Adds the frame that was drafted in the next buffer with those headers. Its payload is that of a message
  /// from `offset` on, and it is not whole until `fill`. If the payload fails its key check, nothing is
  /// added.
  std::optional<memory::AccessError> add_draft(const wire::FrameDraft& frame,
                                               const wire::TransportHeaders& headers,
                                               const PayloadSource& source, std::uint32_t offset) {
    const std::size_t reads_before = reads_.bytes();
    if (source.pd == nullptr) {
      copy_bytes(source.inline_data.subspan(offset, frame.payload().size()), frame.payload());
    } else if (const auto error = reads_.add(*source.pd, source.buffer, offset, frame.payload())) {
      reads_.take_back_to(reads_before);
      return error;
    }
    drafts_.push_back({.ip_packet = frame.ip_packet(), .index = size_, .reads_end = reads_.bytes()});
    summarise(headers);
    commit(frame.bytes());
    return std::nullopt;
  }

  /// Reads the payloads of all drafts, and seals them. If one cannot be read, its frame and all later ones
  /// are taken back.
  [[gnu::noinline]] std::optional<PayloadReadFailure> fill() {
    if (drafts_.empty()) return std::nullopt;
    const memory::DmaResult result = reads_.run();
    std::optional<PayloadReadFailure> unread;
    for (const Draft& draft : drafts_) {
      if (result.error && draft.reads_end > result.bytes) {
        unread = {.psn = summaries_[draft.index].psn, .error = *result.error};
        take_back_from(draft.index);
        break;
      }
      wire::seal(draft.ip_packet);
    }
    drafts_.clear();
    return unread;
  }

 private:
  struct Draft {
    MutableBytes ip_packet;
    std::size_t index;
    /// How many bytes must have been read for the frame to be whole.
    std::size_t reads_end;
  };

  void summarise(const wire::TransportHeaders& headers) {
    summaries_.push_back(
        {.psn = headers.bth.psn, .opcode = headers.bth.opcode, .syndrome = headers.aeth.syndrome});
  }
  void take_back_from(std::size_t index) {
    while (size_ > index) {
      MutableBytes& frame = buffers_[--size_];
      bytes_ -= frame.size();
      summaries_.pop_back();
      frame = {frame.data(), capacity_};
    }
  }
  void commit(MutableBytes frame) {
    capacity_ = buffers_[size_].size();
    buffers_[size_++] = frame;
    bytes_ += frame.size();
  }

  std::span<MutableBytes> buffers_;
  std::size_t size_ = 0;
  std::size_t end_ = buffers_.size();
  bool admits_new_requests_ = true;
  bool has_refused_request_ = false;
  std::size_t bytes_ = 0;
  /// The size that each buffer had before it was shrunk to its frame.
  std::size_t capacity_ = 0;
  boost::container::static_vector<Draft, kBurstSize> drafts_;
  memory::DmaBatch<MutableBytes, 2 * kBurstSize> reads_;
  boost::container::static_vector<Summary, kBurstSize> summaries_;
};

}  // namespace rocemu::transport
