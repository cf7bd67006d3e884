// Building of RoCEv2 frames in place.
#pragma once

#include <algorithm>
#include <array>

#include "wire/icrc.hpp"
#include "wire/ip_headers.hpp"
#include "wire/route.hpp"
#include "wire/transport_encoding.hpp"

namespace rocemu::wire {

/// Room for a full payload behind the longest headers.
inline constexpr std::size_t kMaxFrameSize = kMaxMtu + 160;

/// The Ethernet, IP and UDP headers of a route, encoded once. Its frames differ only in their lengths, and in
/// the IPv4 checksum that covers one of those.
class HeaderTemplate {
 public:
  static constexpr std::size_t kLongest =
      kEthernetHeaderSize + kVlanTagSize + kIpv6HeaderSize + kUdpHeaderSize;

  HeaderTemplate() = default;
  explicit HeaderTemplate(const Route& route);

  std::size_t ip_offset() const { return ip_offset_; }
  std::size_t udp_offset() const { return udp_offset_; }

  /// Writes the headers for a UDP datagram of that size. It may also clear some of the bytes after them.
  void write(MutableBytes buffer, std::size_t datagram_size) const {
    // The buffer is written last, since the compiler must assume that a store of bytes changes this object.
    const MutableBytes ip = buffer.subspan(ip_offset_);
    const MutableBytes udp = buffer.subspan(udp_offset_);
    const bool is_v4 = udp_offset_ - ip_offset_ == kIpv4HeaderSize;
    const std::size_t sum = ipv4_sum_ + datagram_size;
    std::memcpy(buffer.data(), bytes_.data(), bytes_.size());
    Writer{udp.subspan(kUdpLengthOffset)}.write<2>(datagram_size);
    if (!is_v4) return Writer{ip.subspan(kIpv6LengthOffset)}.write<2>(datagram_size);
    Writer{ip.subspan(kIpv4LengthOffset)}.write<2>(kIpv4HeaderSize + datagram_size);
    Writer{ip.subspan(kIpv4ChecksumOffset)}.write<2>(~(sum + (sum >> 16U)));
  }

 private:
  static constexpr std::size_t kIpv4LengthOffset = 2;
  static constexpr std::size_t kIpv6LengthOffset = 4;
  static constexpr std::size_t kUdpLengthOffset = 4;

  std::array<std::byte, kLongest> bytes_{};
  std::uint8_t ip_offset_ = 0;
  std::uint8_t udp_offset_ = 0;
  /// The one's-complement sum of an IPv4 header with no payload.
  std::uint16_t ipv4_sum_ = 0;
};

/// A frame whose headers are written and whose payload is still to come. Drafting several before
/// filling them lets one memory access serve a whole run of packets.
class FrameDraft {
 public:
  /// `buffer` must hold `kMaxFrameSize` bytes, plus any by which the payload exceeds `kMaxMtu`.
  FrameDraft(MutableBytes buffer, const HeaderTemplate& outer, const TransportHeaders& headers,
             std::size_t payload_size) {
    const std::size_t pad_count = -payload_size % 4;
    const std::size_t bth_offset = outer.udp_offset() + kUdpHeaderSize;
    const std::size_t payload_offset = bth_offset + headers.size();
    const std::size_t end = payload_offset + payload_size + pad_count + kIcrcSize;
    frame_ = buffer.first(std::max(end, kMinEthernetFrameSize));
    ip_packet_ = buffer.first(end).subspan(outer.ip_offset());
    payload_ = buffer.subspan(payload_offset).first(payload_size);

    outer.write(buffer, end - outer.udp_offset());
    write_transport_headers(Writer{buffer.subspan(bth_offset)}, headers, pad_count);
    psn_offset_ = bth_offset + kPsnWordOffset;
    is_padded_ = pad_count > 0 || end < kMinEthernetFrameSize;
    pad();
  }

  /// The same, more quickly, for a frame that has the size of `model`, and its headers up to the PSN.
  FrameDraft(MutableBytes buffer, const FrameDraft& model, const TransportHeaders& headers)
      : psn_offset_{model.psn_offset_}, is_padded_{model.is_padded_} {
    constexpr std::size_t kLatestPsnOffset = HeaderTemplate::kLongest + kPsnWordOffset;
    const auto in_buffer = [&](MutableBytes part) {
      return MutableBytes{buffer.data() + (part.data() - model.frame_.data()), part.size()};
    };
    frame_ = in_buffer(model.frame_);
    ip_packet_ = in_buffer(model.ip_packet_);
    payload_ = in_buffer(model.payload_);
    // In one piece, GCC may copy them with `rep movsb`, which is slow to start.
    constexpr std::size_t kPiece = 16;
#pragma GCC unroll 8
    for (std::size_t offset = 0; offset < kLatestPsnOffset; offset += kPiece)
      std::memcpy(buffer.data() + offset, model.frame_.data() + offset, kPiece);
    write_from_psn(Writer{buffer.subspan(psn_offset_)}, headers);
    pad();
  }

  MutableBytes bytes() const { return frame_; }
  MutableBytes payload() const { return payload_; }
  /// What `seal` needs.
  MutableBytes ip_packet() const { return ip_packet_; }

 private:
  // Buffers are reused, and both kinds of padding would otherwise leak an earlier frame's bytes.
  void pad() const {
    if (is_padded_) std::fill(payload_.data() + payload_.size(), frame_.data() + frame_.size(), std::byte{});
  }

  std::size_t psn_offset_ = 0;
  bool is_padded_ = false;
  MutableBytes frame_;
  MutableBytes ip_packet_;
  MutableBytes payload_;
};

/// Adds the ICRC to a draft whose payload is in place.
inline void seal(MutableBytes ip_packet) {
  store_icrc(ip_packet.last(kIcrcSize), compute_icrc(ip_packet.first(ip_packet.size() - kIcrcSize)));
}

// These build a whole frame at once. The buffer must be as large as for a draft.
MutableBytes build_frame(MutableBytes buffer, const HeaderTemplate& outer, const TransportHeaders& headers,
                         Bytes payload);
inline MutableBytes build_frame(MutableBytes buffer, const Route& route, const TransportHeaders& headers,
                                Bytes payload) {
  return build_frame(buffer, HeaderTemplate{route}, headers, payload);
}

}  // namespace rocemu::wire
