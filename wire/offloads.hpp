// What a NIC computes for an Ethernet frame: checksums, TCP segmentation (TSO), and the hash of RSS.
#pragma once

#include <optional>
#include <string>

#include "wire/frame_layout.hpp"

namespace rocemu::wire {

/// Fills in the checksum of the IPv4 header, and that of TCP or UDP if the frame holds the whole segment.
/// Any other frame is left alone.
void fill_in_checksums(MutableBytes frame);
/// True only for TCP or UDP over IPv4, with both checksums right. UDP may leave its checksum out.
bool has_good_ipv4_checksums(const FrameLayout& layout);

/// Says what is wrong with a TSO header, unless it is exactly an Ethernet, an IP and a TCP header.
std::optional<std::string> find_fault_in_tso_header(Bytes header);

/// One of the frames that TSO cuts a payload into.
struct TsoSegment {
  std::uint32_t index = 0;
  /// Where its bytes lie in the whole payload.
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
  bool is_last = false;
};

/// Copies a TSO header that has no fault to the start of `frame`, and makes its lengths, IPv4 identification,
/// sequence number and flags those of the segment. The checksums remain to be filled in.
void write_tso_header(Bytes header, const TsoSegment& segment, MutableBytes frame);

/// The key must be at least four bytes longer than the input.
std::uint32_t toeplitz_hash(Bytes key, Bytes input);

}  // namespace rocemu::wire
