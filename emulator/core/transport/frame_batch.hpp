// The transmit buffers of one turn, which QPs fill from the front.
//
// A packet with payload is first drafted: its headers are written and its DMA is noted. `fill` then reads all
// the payloads with one access to the client's memory, and adds the ICRCs.
#pragma once

#include <algorithm>
#include <array>
#include <boost/container/static_vector.hpp>
#include <optional>
#include <span>

#include "emulator/core/memory/dma_batch.hpp"
#include "wire/frame_draft.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::transport {

/// The most frames that a device sends or receives in one step.
inline constexpr std::size_t kBurstSize = memory::kMaxPieces;

/// Consecutive packets of one message.
struct PacketRun {
  std::uint32_t message_length = 0;
  std::uint32_t mtu = 0;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// With `error`, fewer packets were drafted than asked for, because the next one's payload failed its key
/// check.
struct DraftResult {
  std::uint32_t packets = 0;
  std::optional<memory::AccessError> error;
};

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
  };
  Summary& summary(std::size_t index) { return summaries_[index]; }
  MutableBytes frame(std::size_t index) const { return buffers_[index]; }

  void add(const wire::Route& route, const wire::TransportHeaders& headers, Bytes payload = {}) {
    summarise(size_, headers);
    commit(wire::build_frame(buffers_[size_], route, headers, payload));
  }

  void add_copy(Bytes frame) {
    copy_bytes(frame, buffers_[size_]);
    commit(buffers_[size_].first(frame.size()));
  }

  /// Adds `run.count` packets, which must fit. `headers_for(index, position)` gives the headers of each. They
  /// are not whole until `fill`, and until then all must take one route.
  template <typename HeadersFor>
  DraftResult draft(const wire::Route& route, PacketRun run, HeadersFor headers_for,
                    const PayloadSource& source) {
    const std::uint32_t last = wire::packets_for(run.message_length, run.mtu) - 1;
    for (std::uint32_t index = run.first; index < run.first + run.count; ++index) {
      const std::uint32_t offset = index * run.mtu;
      const wire::TransportHeaders& headers =
          headers_for(index, wire::position_in_message(index == 0, index == last));
      const wire::FrameDraft frame{buffers_[size_], route, headers,
                                   wire::payload_size_at(run.message_length, run.mtu, index),
                                   drafts_.empty() ? nullptr : &drafts_.back().frame};
      const MutableBytes payload = frame.payload();
      if (source.pd == nullptr) {
        copy_bytes(source.inline_data.subspan(offset, payload.size()), payload);
      } else if (const auto error = reads_.add(*source.pd, source.buffer, offset, {&payload, 1}).error) {
        return {.packets = index - run.first, .error = error};
      }
      drafts_.push_back({.frame = frame, .index = size_, .reads_end = reads_.bytes()});
      summarise(size_, headers);
      commit(frame.bytes());
    }
    return {.packets = run.count};
  }

  /// Reads the payloads of all drafts, and seals them. If one cannot be read, its frame and all later ones
  /// are taken back.
  std::optional<PayloadReadFailure> fill() {
    const memory::DmaResult result = reads_.run();
    std::optional<PayloadReadFailure> unread;
    for (const Draft& draft : drafts_) {
      if (result.error && draft.reads_end > result.bytes) {
        unread = {.psn = summaries_[draft.index].psn, .error = *result.error};
        take_back_from(draft.index);
        break;
      }
      draft.frame.seal();
    }
    drafts_.clear();
    return unread;
  }

 private:
  struct Draft {
    wire::FrameDraft frame;
    std::size_t index;
    /// How many bytes must have been read for the frame to be whole.
    std::size_t reads_end;
  };

  void summarise(std::size_t index, const wire::TransportHeaders& headers) {
    summaries_[index] = {
        .psn = headers.bth.psn, .opcode = headers.bth.opcode, .syndrome = headers.aeth.syndrome};
  }
  void take_back_from(std::size_t index) {
    while (size_ > index) {
      MutableBytes& frame = buffers_[--size_];
      bytes_ -= frame.size();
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
  std::array<Summary, kBurstSize> summaries_;
};

}  // namespace rocemu::transport
