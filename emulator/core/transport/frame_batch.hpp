// The transmit buffers of one turn, filled from the front.
#pragma once

#include <array>
#include <boost/container/static_vector.hpp>

#include "emulator/core/memory/dma_batch.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::transport {

/// The most frames that move in one step, in either direction.
inline constexpr std::size_t kBurstSize = memory::kMaxPieces;

/// Consecutive packets of one message.
struct PacketRun {
  std::uint32_t message_length = 0;
  std::uint32_t mtu = 0;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// Fewer packets than were asked for means that the payload of the next cannot be read.
struct Drafted {
  std::uint32_t packets = 0;
  std::optional<memory::AccessError> error;
};

/// The first packet whose payload could not be read.
struct Unread {
  wire::Psn psn;
  memory::AccessError error;
};

/// A message's bytes: in client memory, or else already at hand.
struct Source {
  const memory::Pd* pd = nullptr;
  memory::SgList buffer{};
  Bytes at_hand{};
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
    /// Without it, the QP only answers its peer, and repeats what it has sent before.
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
  /// Since the last allowance.
  bool has_refused_request() const { return has_refused_request_; }

  /// What a frame is, without parsing it.
  struct Summary {
    wire::Psn psn;
    /// Zero unless a QP has claimed it.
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
  Drafted draft(const wire::Route& route, PacketRun run, HeadersFor headers_for, const Source& source) {
    const std::uint32_t last = wire::packets_for(run.message_length, run.mtu) - 1;
    for (std::uint32_t index = run.first; index < run.first + run.count; ++index) {
      const std::uint32_t offset = index * run.mtu;
      const wire::TransportHeaders& headers =
          headers_for(index, wire::position_in_message(index == 0, index == last));
      const wire::FrameDraft frame{buffers_[size_], route, headers,
                                   std::min(run.mtu, run.message_length - offset),
                                   drafts_.empty() ? nullptr : &drafts_.back().frame};
      const MutableBytes payload = frame.payload();
      if (source.pd == nullptr) {
        copy_bytes(source.at_hand.subspan(offset, payload.size()), payload);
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
  std::optional<Unread> fill() {
    const memory::DmaResult result = reads_.run();
    std::optional<Unread> unread;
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
    /// How many bytes must have been read for it to be whole.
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
  /// Of each buffer.
  std::size_t capacity_ = 0;
  boost::container::static_vector<Draft, kBurstSize> drafts_;
  memory::DmaBatch<MutableBytes, 2 * kBurstSize> reads_;
  std::array<Summary, kBurstSize> summaries_;
};

}  // namespace rocemu::transport
