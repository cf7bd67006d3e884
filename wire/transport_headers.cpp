#include "wire/transport_headers.hpp"

namespace rocemu::wire {
namespace {

using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr unsigned kTopBit = 0x80;
constexpr unsigned kSecondBit = 0x40;

constexpr unsigned bit_if(bool set, unsigned bit) { return set ? bit : 0; }

void write_bth(Writer& out, const Bth& bth, std::size_t pad_count) {
  const std::size_t flags =
      bit_if(bth.solicited, kTopBit) | bit_if(bth.migrated, kSecondBit) | pad_count << 4U;
  const unsigned congestion = bit_if(bth.fecn, kTopBit) | bit_if(bth.becn, kSecondBit);
  out.write<4>(uint32_t{bth.opcode.raw()} << 24U | flags << 16U | bth.pkey);
  out.write<4>(congestion << 24U | (raw(bth.dest_qp) & kMask24));
  out.write<4>(bit_if(bth.ack_request, kTopBit) << 24U | bth.psn.raw());
}

}  // namespace

BthFraming read_bth(Reader& in, Bth& bth) {
  const auto first = in.read<uint32_t>();
  const auto second = in.read<uint32_t>();
  const auto third = in.read<uint32_t>();
  const unsigned flags = first >> 16U;
  bth = {.opcode = Opcode{static_cast<uint8_t>(first >> 24U)},
         .solicited = (flags & kTopBit) != 0,
         .migrated = (flags & kSecondBit) != 0,
         .pkey = static_cast<std::uint16_t>(first),
         .fecn = (second >> 24U & kTopBit) != 0,
         .becn = (second >> 24U & kSecondBit) != 0,
         .dest_qp = Qpn{second & kMask24},
         .ack_request = (third >> 24U & kTopBit) != 0,
         .psn = Psn{third & kMask24}};
  return {.pad_count = static_cast<uint8_t>(flags >> 4U & 3U), .version = static_cast<uint8_t>(flags & 0xFU)};
}

// Braced initialisers are evaluated left to right, so each list below is the header's layout.
void read_extensions(Reader& in, TransportHeaders& headers) {
  using enum Extension;
  const Opcode opcode = headers.bth.opcode;
  if (opcode.has(kXrcEth)) headers.xrceth = {.srq_number = in.read<uint32_t>() & kMask24};
  if (opcode.has(kDeth)) {
    headers.deth = {.qkey = in.read<uint32_t>(), .source_qp = Qpn{in.read<uint32_t>() & kMask24}};
  }
  if (opcode.has(kFeth)) {
    const auto bits = in.read<uint32_t>();
    headers.feth = {.scope = static_cast<uint8_t>(bits >> 4U & 3U),
                    .placement = static_cast<uint8_t>(bits & 0xFU)};
  }
  if (opcode.has(kReth)) {
    headers.reth = {
        .address = in.read<uint64_t>(), .rkey = in.read<uint32_t>(), .length = in.read<uint32_t>()};
  }
  if (opcode.has(kAtomicEth)) {
    headers.atomic = {.address = in.read<uint64_t>(),
                      .rkey = in.read<uint32_t>(),
                      .swap_or_add = in.read<uint64_t>(),
                      .compare = in.read<uint64_t>()};
  }
  if (opcode.has(kAtomicMasks))
    headers.atomic.masks = {.swap_or_boundary = in.read<uint64_t>(), .compare = in.read<uint64_t>()};
  if (opcode.has(kAeth))
    headers.aeth = {.syndrome = Syndrome{in.read<uint8_t>()}, .msn = in.read<uint32_t, 3>()};
  if (opcode.has(kAtomicAckEth)) headers.atomic_ack = {.original = in.read<uint64_t>()};
  if (opcode.has(kImmediate)) headers.immediate = {.value = in.read<uint32_t>()};
  if (opcode.has(kIeth)) headers.ieth = {.rkey = in.read<uint32_t>()};
}

// Cursors are passed by value, since a store of bytes could otherwise change them for all that the compiler
// knows.
void write_transport_headers(Writer out, const TransportHeaders& headers, std::size_t pad_count) {
  using enum Extension;
  const Opcode opcode = headers.bth.opcode;
  write_bth(out, headers.bth, pad_count);
  if (opcode.extension_bytes() == 0) return;
  if (opcode.has(kXrcEth)) out.write<4>(headers.xrceth.srq_number & kMask24);
  if (opcode.has(kDeth)) {
    out.write<4>(headers.deth.qkey);
    out.write<4>(raw(headers.deth.source_qp) & kMask24);
  }
  if (opcode.has(kFeth)) out.write<4>((headers.feth.scope & 3U) << 4U | (headers.feth.placement & 0xFU));
  if (opcode.has(kReth)) {
    out.write<8>(headers.reth.address);
    out.write<4>(headers.reth.rkey);
    out.write<4>(headers.reth.length);
  }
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

}  // namespace rocemu::wire
