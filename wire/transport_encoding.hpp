// Reading and writing the transport headers. It is all inline, since every packet passes through here.
#pragma once

#include <cstdint>

#include "wire/transport_headers.hpp"

namespace rocemu::wire {

inline constexpr unsigned kTopBit = 0x80;
inline constexpr unsigned kSecondBit = 0x40;
/// The BTH's last word holds AckReq and the PSN.
inline constexpr std::size_t kPsnWordOffset = 8;

/// The BTH's fields that describe the packet's form, not its meaning.
struct BthFraming {
  std::uint8_t pad_count = 0;
  std::uint8_t version = 0;
};

constexpr unsigned bit_if(bool set, unsigned bit) { return set ? bit : 0; }

inline void write_bth_up_to_psn(Writer& out, const Bth& bth, std::size_t pad_count) {
  const std::size_t flags =
      bit_if(bth.solicited, kTopBit) | bit_if(bth.migrated, kSecondBit) | pad_count << 4U;
  const unsigned congestion = bit_if(bth.fecn, kTopBit) | bit_if(bth.becn, kSecondBit);
  out.write<4>(std::uint32_t{bth.opcode.raw()} << 24U | flags << 16U | bth.pkey);
  out.write<4>(congestion << 24U | (raw(bth.dest_qp) & kMask24));
}

inline void read_psn_word(Reader& in, Bth& bth) {
  const auto word = in.read<std::uint32_t>();
  bth.ack_request = (word >> 24U & kTopBit) != 0;
  bth.psn = Psn{word};
}

/// `in` must hold `Bth::kSize` bytes.
inline BthFraming read_bth(Reader& in, Bth& bth) {
  const auto first = in.read<std::uint32_t>();
  const auto second = in.read<std::uint32_t>();
  const unsigned flags = first >> 16U;
  bth = {.opcode = Opcode{static_cast<std::uint8_t>(first >> 24U)},
         .solicited = (flags & kTopBit) != 0,
         .migrated = (flags & kSecondBit) != 0,
         .pkey = static_cast<std::uint16_t>(first),
         .fecn = (second >> 24U & kTopBit) != 0,
         .becn = (second >> 24U & kSecondBit) != 0,
         .dest_qp = Qpn{second & kMask24}};
  read_psn_word(in, bth);
  return {.pad_count = static_cast<std::uint8_t>(flags >> 4U & 3U),
          .version = static_cast<std::uint8_t>(flags & 0xFU)};
}

inline void read_reth(Reader& in, Reth& reth) {
  reth = {.address = in.read<std::uint64_t>(),
          .rkey = in.read<std::uint32_t>(),
          .length = in.read<std::uint32_t>()};
}

inline void write_reth(Writer& out, const Reth& reth) {
  out.write<8>(reth.address);
  out.write<4>(reth.rkey);
  out.write<4>(reth.length);
}

/// `in` must hold the extension bytes of the opcode in `headers`.
/// Braced initialisers are evaluated left to right, so each list below is the header's layout.
inline void read_extensions(Reader& in, TransportHeaders& headers) {
  using enum Extension;
  const Opcode opcode = headers.bth.opcode;
  if (opcode.extension_bytes() == 0) return;
  if (opcode.has_only(kReth)) return read_reth(in, headers.reth);
  if (opcode.has(kXrcEth)) headers.xrceth = {.srq_number = in.read<std::uint32_t>() & kMask24};
  if (opcode.has(kDeth)) {
    headers.deth = {.qkey = in.read<std::uint32_t>(), .source_qp = Qpn{in.read<std::uint32_t>() & kMask24}};
  }
  if (opcode.has(kFeth)) {
    const auto bits = in.read<std::uint32_t>();
    headers.feth = {.scope = static_cast<std::uint8_t>(bits >> 4U & 3U),
                    .placement = static_cast<std::uint8_t>(bits & 0xFU)};
  }
  if (opcode.has(kReth)) read_reth(in, headers.reth);
  if (opcode.has(kAtomicEth)) {
    headers.atomic = {.address = in.read<std::uint64_t>(),
                      .rkey = in.read<std::uint32_t>(),
                      .swap_or_add = in.read<std::uint64_t>(),
                      .compare = in.read<std::uint64_t>()};
  }
  if (opcode.has(kAtomicMasks))
    headers.atomic.masks = {.swap_or_boundary = in.read<std::uint64_t>(),
                            .compare = in.read<std::uint64_t>()};
  if (opcode.has(kAeth))
    headers.aeth = {.syndrome = Syndrome{in.read<std::uint8_t>()}, .msn = in.read<std::uint32_t, 3>()};
  if (opcode.has(kAtomicAckEth)) headers.atomic_ack = {.original = in.read<std::uint64_t>()};
  if (opcode.has(kImmediate)) headers.immediate = {.value = in.read<std::uint32_t>()};
  if (opcode.has(kIeth)) headers.ieth = {.rkey = in.read<std::uint32_t>()};
}

// Cursors are passed by value, since a store of bytes could otherwise change them for all that the compiler
// knows.
inline void write_from_psn(Writer out, const TransportHeaders& headers) {
  using enum Extension;
  const Opcode opcode = headers.bth.opcode;
  out.write<4>(bit_if(headers.bth.ack_request, kTopBit) << 24U | headers.bth.psn.raw());
  if (opcode.extension_bytes() == 0) return;
  if (opcode.has_only(kReth)) return write_reth(out, headers.reth);
  if (opcode.has(kXrcEth)) out.write<4>(headers.xrceth.srq_number & kMask24);
  if (opcode.has(kDeth)) {
    out.write<4>(headers.deth.qkey);
    out.write<4>(raw(headers.deth.source_qp) & kMask24);
  }
  if (opcode.has(kFeth)) out.write<4>((headers.feth.scope & 3U) << 4U | (headers.feth.placement & 0xFU));
  if (opcode.has(kReth)) write_reth(out, headers.reth);
  if (opcode.has(kAtomicEth)) {
    out.write<8>(headers.atomic.address);
    out.write<4>(headers.atomic.rkey);
    out.write<8>(headers.atomic.swap_or_add);
    out.write<8>(headers.atomic.compare);
  }
  if (opcode.has(kAtomicMasks)) {
    out.write<8>(headers.atomic.masks.swap_or_boundary);
    out.write<8>(headers.atomic.masks.compare);
  }
  if (opcode.has(kAeth)) {
    out.write<1>(headers.aeth.syndrome.raw());
    out.write<3>(headers.aeth.msn);
  }
  if (opcode.has(kAtomicAckEth)) out.write<8>(headers.atomic_ack.original);
  if (opcode.has(kImmediate)) out.write<4>(headers.immediate.value);
  if (opcode.has(kIeth)) out.write<4>(headers.ieth.rkey);
}

inline void write_transport_headers(Writer out, const TransportHeaders& headers, std::size_t pad_count) {
  write_bth_up_to_psn(out, headers.bth, pad_count);
  write_from_psn(out, headers);
}

}  // namespace rocemu::wire
