#include "wire/sdp.hpp"

namespace rocemu::wire {
namespace {

// Offsets in a Hello.
constexpr std::size_t kHelloIpVersionOffset = 17;
constexpr std::size_t kHelloPortOffset = 28;
constexpr std::size_t kHelloAddressesOffset = 32;

Bsdh read_bsdh(Reader& in) {
  return {.mid = SdpMid{in.read<std::uint8_t>()},
          .flags = in.read<std::uint8_t>(),
          .bufs = in.read<std::uint16_t>(),
          .length = in.read<std::uint32_t>(),
          .mseq = Mseq{in.read<std::uint32_t>()},
          .mseq_ack = Mseq{in.read<std::uint32_t>()}};
}

void write_bsdh(const Bsdh& bsdh, Writer& out) {
  out.write<1>(static_cast<std::uint8_t>(bsdh.mid));
  out.write<1>(bsdh.flags);
  out.write<2>(bsdh.bufs);
  out.write<4>(bsdh.length);
  out.write<4>(bsdh.mseq.raw());
  out.write<4>(bsdh.mseq_ack.raw());
}

}  // namespace

std::string_view describe(SdpMid mid) {
  switch (mid) {
    case SdpMid::kHello: return "Hello";
    case SdpMid::kHelloAck: return "HelloAck";
    case SdpMid::kDisConn: return "DisConn";
    case SdpMid::kAbortConn: return "AbortConn";
    case SdpMid::kSendSm: return "SendSm";
    case SdpMid::kRdmaWrCompl: return "RdmaWrCompl";
    case SdpMid::kRdmaRdCompl: return "RdmaRdCompl";
    case SdpMid::kModeChange: return "ModeChange";
    case SdpMid::kSrcAvailCancel: return "SrcAvailCancel";
    case SdpMid::kSinkAvailCancel: return "SinkAvailCancel";
    case SdpMid::kSinkCancelAck: return "SinkCancelAck";
    case SdpMid::kChRcvBuf: return "ChRcvBuf";
    case SdpMid::kChRcvBufAck: return "ChRcvBufAck";
    case SdpMid::kSuspComm: return "SuspComm";
    case SdpMid::kSuspCommAck: return "SuspCommAck";
    case SdpMid::kSinkAvail: return "SinkAvail";
    case SdpMid::kSrcAvail: return "SrcAvail";
    case SdpMid::kData: return "Data";
  }
  return "unknown";
}

std::uint32_t SdpMessage::header_size(SdpMid mid) {
  switch (mid) {
    case SdpMid::kSrcAvail: return Bsdh::kSize + SrcAvailHeader::kSize;
    case SdpMid::kRdmaRdCompl:
    case SdpMid::kChRcvBuf:
    case SdpMid::kChRcvBufAck: return Bsdh::kSize + sizeof size;
    default: return Bsdh::kSize;
  }
}

std::optional<SdpMessage> SdpMessage::parse(Bytes bytes) {
  if (bytes.size() < Bsdh::kSize) return std::nullopt;
  Reader in{bytes};
  SdpMessage message{.bsdh = read_bsdh(in)};
  if (bytes.size() < header_size(message.bsdh.mid)) return std::nullopt;
  if (message.bsdh.mid == SdpMid::kSrcAvail) {
    message.advert = {.length = in.read<std::uint32_t>(),
                      .rkey = in.read<std::uint32_t>(),
                      .address = in.read<std::uint64_t>()};
  }
  if (message.has_size()) message.size = in.read<std::uint32_t>();
  message.payload = in.rest();
  return message;
}

Bytes SdpMessage::write(MutableBytes buffer) const {
  Writer out{buffer};
  write_bsdh(bsdh, out);
  if (bsdh.mid == SdpMid::kSrcAvail) {
    out.write<4>(advert.length);
    out.write<4>(advert.rkey);
    out.write<8>(advert.address);
  }
  if (has_size()) out.write<4>(size);
  out.write(payload);
  return buffer.first(buffer.size() - out.rest().size());
}

SdpHello SdpHello::parse(Bytes private_data) {
  Reader in{private_data};
  SdpHello hello{.bsdh = read_bsdh(in), .version = in.read<std::uint8_t>()};
  in.take(2);  // The IP version, the capabilities and a reserved byte.
  hello.max_adverts = in.read<std::uint8_t>();
  if (hello.bsdh.mid == SdpMid::kHello) hello.desired_receive_size = in.read<std::uint32_t>();
  hello.receive_size = in.read<std::uint32_t>();
  return hello;
}

void SdpHello::write(MutableBytes private_data) const {
  Writer out{private_data};
  write_bsdh(bsdh, out);
  out.write<1>(version);
  out.write<2>(0);
  out.write<1>(max_adverts);
  if (bsdh.mid == SdpMid::kHello) out.write<4>(desired_receive_size);
  out.write<4>(receive_size);
}

// Both functions go through an IP CM header, whose fields are encoded in the same way.
std::optional<IpServiceHeader> addresses_in_hello(Bytes hello) {
  if (!SdpHello::parse(hello).has_known_version()) return std::nullopt;
  std::array<std::byte, IpServiceHeader::kSize> header{};
  Writer out{header};
  out.write<1>(0);
  out.write(hello.subspan(kHelloIpVersionOffset, 1));
  out.write(hello.subspan(kHelloPortOffset, 2));
  out.write(hello.subspan(kHelloAddressesOffset, 2 * IpAddress::kSize));
  return IpServiceHeader::parse(header);
}

void put_addresses_in_hello(const IpServiceHeader& addresses, MutableBytes hello) {
  std::array<std::byte, IpServiceHeader::kSize> header{};
  addresses.write(header);
  Reader in{Bytes{header}.subspan(1)};
  // The low nibble holds the sender's capabilities.
  hello[kHelloIpVersionOffset] = in.take(1).front() | (hello[kHelloIpVersionOffset] & std::byte{0x0F});
  copy_bytes(in.take(2), hello.subspan(kHelloPortOffset));
  copy_bytes(in.rest(), hello.subspan(kHelloAddressesOffset));
}

}  // namespace rocemu::wire
