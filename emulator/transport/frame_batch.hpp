// The transmit buffers of one turn, filled from the front.
#pragma once

#include <array>

#include "emulator/memory/protection_domain.hpp"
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

/// Fewer packets than were asked for means that the payload of the next could not be read.
struct Emitted {
  std::uint32_t packets = 0;
  std::optional<memory::Fault> fault;
};

class FrameBatch {
 public:
  /// Each buffer holds `wire::kMaxFrameSize` bytes. One that is used is shrunk to its frame.
  explicit FrameBatch(std::span<MutableBytes> buffers)
      : buffers_{buffers.first(std::min(buffers.size(), kBurstSize))} {}

  std::size_t size() const { return size_; }
  std::size_t bytes() const { return bytes_; }
  std::size_t room() const { return buffers_.size() - size_; }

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

  /// Adds `run.count` packets, which must fit. `headers_for(index, position)` gives the headers of
  /// each, and one call of `read(offset, payloads)` fills them all.
  template <typename HeadersFor, typename Read>
  Emitted add_run(const wire::Route& route, PacketRun run, HeadersFor headers_for, Read read) {
    const std::uint32_t last = wire::packets_for(run.message_length, run.mtu) - 1;
    for (std::uint32_t i = 0; i < run.count; ++i) {
      const std::uint32_t index = run.first + i;
      const std::uint32_t size = std::min(run.mtu, run.message_length - (index * run.mtu));
      const wire::Position position = wire::position_in_message(index == 0, index == last);
      const wire::TransportHeaders& headers = headers_for(index, position);
      summarise(size_ + i, headers);
      drafts_[i] = {buffers_[size_ + i], route, headers, size};
      payloads_[i] = drafts_[i].payload();
    }
    const memory::Transfer transfer =
        read(std::uint64_t{run.first} * run.mtu, std::span<const MutableBytes>{payloads_}.first(run.count));
    const auto filled = transfer.fault ? static_cast<std::uint32_t>(transfer.bytes / run.mtu) : run.count;
    for (std::uint32_t i = 0; i < filled; ++i) commit(drafts_[i].seal());
    return {.packets = filled, .fault = transfer.fault};
  }

 private:
  void summarise(std::size_t index, const wire::TransportHeaders& headers) {
    summaries_[index] = {
        .psn = headers.bth.psn, .opcode = headers.bth.opcode, .syndrome = headers.aeth.syndrome};
  }
  void commit(MutableBytes frame) {
    buffers_[size_++] = frame;
    bytes_ += frame.size();
  }

  std::span<MutableBytes> buffers_;
  std::size_t size_ = 0;
  std::size_t bytes_ = 0;
  std::array<wire::FrameDraft, kBurstSize> drafts_;
  std::array<MutableBytes, kBurstSize> payloads_;
  std::array<Summary, kBurstSize> summaries_;
};

}  // namespace rocemu::transport
