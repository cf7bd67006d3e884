#include "wire/offloads.hpp"

#include <fmt/format.h>

#include "wire/ip_headers.hpp"

namespace rocemu::wire {
namespace {

constexpr std::size_t kIpv4LengthOffset = 2;
constexpr std::size_t kIpv4IdentificationOffset = 4;
constexpr std::size_t kIpv6LengthOffset = 4;
constexpr std::size_t kUdpChecksumOffset = 6;
constexpr std::size_t kTcpSequenceOffset = 4;
constexpr std::size_t kTcpHeaderLengthOffset = 12;
constexpr std::size_t kTcpFlagsOffset = 13;
constexpr std::size_t kTcpChecksumOffset = 16;

template <std::size_t Size>
std::uint32_t field_at(Bytes bytes, std::size_t offset) {
  return Reader{bytes.subspan(offset)}.read<std::uint32_t, Size>();
}

template <std::size_t Size>
void set_field(MutableBytes bytes, std::size_t offset, std::uint64_t value) {
  Writer{bytes.subspan(offset)}.write<Size>(value);
}

/// The TCP or UDP segment, as far as the IP header says that it goes. Empty if the frame does not hold it.
Bytes segment_in(const FrameLayout& layout) {
  if (!layout.has_ports) return {};
  const Bytes header = layout.ip_header();
  const std::size_t end =
      layout.network_offset + (layout.is_ipv4() ? field_at<2>(header, kIpv4LengthOffset)
                                                : kIpv6HeaderSize + field_at<2>(header, kIpv6LengthOffset));
  const std::size_t least = layout.transport_offset + (layout.is_tcp() ? kTcpHeaderSize : kUdpHeaderSize);
  return end >= least && end <= layout.frame.size() ? layout.frame.first(end).subspan(layout.transport_offset)
                                                    : Bytes{};
}

/// It covers the pseudo-header too: both addresses, the protocol and the length.
std::uint16_t checksum_of(Bytes segment, const FrameLayout& layout) {
  const auto addresses = static_cast<std::uint16_t>(~internet_checksum(layout.addresses()));
  return internet_checksum(segment, static_cast<std::uint32_t>(addresses + segment.size() + layout.protocol));
}

}  // namespace

void fill_in_checksums(MutableBytes frame) {
  const std::optional<FrameLayout> layout = FrameLayout::parse(frame);
  if (!layout || !layout->is_ip) return;
  if (layout->is_ipv4()) {
    const std::size_t field = layout->network_offset + kIpv4ChecksumOffset;
    set_field<2>(frame, field, 0);
    set_field<2>(frame, field, internet_checksum(layout->ip_header()));
  }
  const Bytes segment = segment_in(*layout);
  if (segment.empty()) return;
  const std::size_t field =
      layout->transport_offset + (layout->is_tcp() ? kTcpChecksumOffset : kUdpChecksumOffset);
  set_field<2>(frame, field, 0);
  const std::uint16_t checksum = checksum_of(segment, *layout);
  // In UDP, zero means that there is no checksum. All ones is the same number in one's complement.
  set_field<2>(frame, field, checksum == 0 && !layout->is_tcp() ? UINT16_MAX : checksum);
}

bool has_good_ipv4_checksums(const FrameLayout& layout) {
  const Bytes segment = layout.is_ipv4() ? segment_in(layout) : Bytes{};
  if (segment.empty() || internet_checksum(layout.ip_header()) != 0) return false;
  return (!layout.is_tcp() && field_at<2>(segment, kUdpChecksumOffset) == 0) ||
         checksum_of(segment, layout) == 0;
}

std::optional<std::string> find_fault_in_tso_header(Bytes header) {
  const std::optional<FrameLayout> layout = FrameLayout::parse(header);
  if (!layout || !layout->is_ip) return "tso.hdr holds no whole IPv4 or IPv6 header";
  if (layout->protocol != kIpProtocolTcp)
    return fmt::format("tso.hdr has the IP protocol {}, and only TCP can be segmented", layout->protocol);
  if (!layout->has_ports) return "tso.hdr is that of a fragment, or ends inside its TCP header";
  const std::size_t tcp_size =
      std::size_t{4} * (field_at<1>(header, layout->transport_offset + kTcpHeaderLengthOffset) >> 4U);
  if (layout->transport_offset + tcp_size == header.size()) return std::nullopt;
  return fmt::format("tso.hdr_sz is {}, but the headers in tso.hdr give their length as {}", header.size(),
                     layout->transport_offset + tcp_size);
}

void write_tso_header(Bytes header, const TsoSegment& segment, MutableBytes frame) {
  constexpr std::byte kOnlyInFirst{0x80};  // CWR
  constexpr std::byte kOnlyInLast{0x09};   // PSH and FIN
  const FrameLayout layout = FrameLayout::parse(header).value_or(FrameLayout{});
  copy_bytes(header, frame);

  const MutableBytes ip = frame.subspan(layout.network_offset);
  const std::size_t ip_size = header.size() - layout.network_offset + segment.size;
  if (layout.is_ipv4()) {
    set_field<2>(ip, kIpv4LengthOffset, ip_size);
    set_field<2>(ip, kIpv4IdentificationOffset, field_at<2>(ip, kIpv4IdentificationOffset) + segment.index);
  } else {
    set_field<2>(ip, kIpv6LengthOffset, ip_size - kIpv6HeaderSize);
  }

  const MutableBytes tcp = frame.subspan(layout.transport_offset);
  set_field<4>(tcp, kTcpSequenceOffset, field_at<4>(tcp, kTcpSequenceOffset) + segment.offset);
  if (segment.index != 0) tcp[kTcpFlagsOffset] &= ~kOnlyInFirst;
  if (!segment.is_last) tcp[kTcpFlagsOffset] &= ~kOnlyInLast;
}

// Each set bit of the input adds the 32 bits of the key that start at the same position.
std::uint32_t toeplitz_hash(Bytes key, Bytes input) {
  std::uint32_t hash = 0;
  for (std::size_t index = 0; index < input.size(); ++index) {
    const auto forty_bits = Reader{key.subspan(index)}.read<std::uint64_t, 5>();
    for (unsigned bit = 0; bit < 8; ++bit) {
      if ((input[index] & (std::byte{0x80} >> bit)) != std::byte{})
        hash ^= static_cast<std::uint32_t>(forty_bits >> (8 - bit));
    }
  }
  return hash;
}

}  // namespace rocemu::wire
