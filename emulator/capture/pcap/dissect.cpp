#include "emulator/capture/pcap/dissect.hpp"

#include <fmt/format.h>

#include "emulator/capture/pcap/file_format.hpp"
#include "wire/hasher.hpp"
#include "wire/icrc.hpp"
#include "wire/transport_encoding.hpp"

namespace rocemu::capture {
namespace {

using std::uint16_t;
using std::uint8_t;

/// The kind of the next header. Those that have an EtherType use that number.
enum class Layer : std::uint32_t {
  kIpv4 = wire::kEtherTypeIpv4,
  kIpv6 = wire::kEtherTypeIpv6,
  kVlan = wire::kEtherTypeVlan,
  kServiceVlan = 0x88A8,
  kOldServiceVlan = 0x9100,
  kEthernet = 0x6558,
  kErspan2 = 0x88BE,
  kErspan3 = 0x22EB,
  kRoceV1 = 0x8915,
  kUdp = 0x1'0000,
  kGre,
  kLrh,
  kBth,
  kUnrelated,
  kUnknownLink,
};

constexpr uint8_t kIpProtocolGre = 47;
constexpr uint8_t kNextHeaderBth = 0x1B;
constexpr uint16_t kVxlanPort = 4789;
constexpr uint16_t kLinuxVxlanPort = 8472;
constexpr int kMaxLayers = 24;
constexpr std::size_t kDigestedBytes = 32;

std::uint32_t digest_of(Bytes bytes) {
  wire::Hasher hasher;
  wire::Reader in{bytes};
  while (in.rest().size() >= 8) hasher.add(in.read<std::uint64_t>());
  while (!in.rest().empty()) hasher.add(in.read<uint8_t>());
  return static_cast<std::uint32_t>(hasher.hash());
}

/// Each step consumes one header, and says what follows it.
class Dissector {
 public:
  Dissector(const Record& record, CapturedPacket& packet) : in_{record.bytes}, out_{packet} {}

  Dissection run(LinkType link) {
    Layer layer = link_header(link);
    if (layer == Layer::kUnknownLink) return Dissection::kUnknownLink;
    for (int depth = 0; depth < kMaxLayers && layer != Layer::kUnrelated; ++depth) {
      if (layer == Layer::kBth) return transport();
      layer = step(layer);
    }
    return Dissection::kUnrelated;
  }

 private:
  bool has(std::size_t size) const { return in_.rest().size() >= size; }
  Layer ether_type() { return Layer{in_.read<uint16_t>()}; }

  Layer skip_to(Layer next, std::size_t size) {
    if (!has(size)) return Layer::kUnrelated;
    in_.take(size);
    return next;
  }

  /// Headers that the ICRC leaves out may tell one place of capture from another.
  void note_capture_point(Bytes bytes) { out_.capture_point = (out_.capture_point * 31) + digest_of(bytes); }

  Layer link_header(LinkType link) {
    switch (link) {
      case LinkType::kEthernet: return Layer::kEthernet;
      case LinkType::kInfiniBand: return Layer::kLrh;
      case LinkType::kErf: return erf();
      case LinkType::kLinuxCooked: return cooked(16, 14);
      case LinkType::kLinuxCooked2: return cooked(20, 0);
      case LinkType::kBsdLoopback:
      case LinkType::kOpenBsdLoopback: return raw_ip(4);
      case LinkType::kRawIp:
      case LinkType::kRawIpOfLinux:
      case LinkType::kRawIpOfOpenBsd:
      case LinkType::kIpv4:
      case LinkType::kIpv6: return raw_ip(0);
      case LinkType::kNone: return Layer::kUnrelated;
    }
    return Layer::kUnknownLink;
  }

  Layer step(Layer layer) {
    switch (layer) {
      case Layer::kEthernet: return ethernet();
      case Layer::kVlan:
      case Layer::kServiceVlan:
      case Layer::kOldServiceVlan: return vlan();
      case Layer::kIpv4: return ipv4();
      case Layer::kIpv6: return ipv6();
      case Layer::kUdp: return udp();
      case Layer::kGre: return gre();
      case Layer::kErspan2: return skip_to(Layer::kEthernet, 8);
      case Layer::kErspan3: return erspan3();
      case Layer::kRoceV1: out_.encapsulation = Encapsulation::kRoceV1; return grh();
      case Layer::kLrh: return lrh();
      default: return Layer::kUnrelated;
    }
  }

  Layer raw_ip(std::size_t offset) {
    if (!has(offset + 1)) return Layer::kUnrelated;
    return skip_to(std::to_integer<unsigned>(in_.rest()[offset]) >> 4U == 4 ? Layer::kIpv4 : Layer::kIpv6,
                   offset);
  }

  Layer cooked(std::size_t size, std::size_t type_offset) {
    if (!has(size)) return Layer::kUnrelated;
    const Bytes header = in_.take(size);
    note_capture_point(header);
    return Layer{wire::Reader{header.subspan(type_offset)}.read<uint16_t>()};
  }

  Layer erf() {
    constexpr std::size_t kExtensionSize = 8;
    if (!has(ErfHeader::kSize)) return Layer::kUnrelated;
    const ErfHeader header = ErfHeader::parse(in_.take(ErfHeader::kSize));
    out_.time = header.time;
    for (bool has_more = header.has_extension; has_more;) {
      if (!has(kExtensionSize)) return Layer::kUnrelated;
      has_more = in_.take(kExtensionSize).front() >= std::byte{0x80};
    }
    Layer next = header.type == ErfHeader::Type::kInfiniBand ? Layer::kLrh : Layer::kUnrelated;
    if (header.type == ErfHeader::Type::kEthernet) next = skip_to(Layer::kEthernet, 2);
    out_.capture_point += header.port;
    return next;
  }

  Layer ethernet() {
    if (!has(wire::kEthernetHeaderSize)) return Layer::kUnrelated;
    note_capture_point(in_.rest().subspan(4, 8));  // The end of one address, and the other.
    out_.route = {.destination_mac = wire::MacAddress::from_bytes(in_.take(wire::MacAddress::kSize))};
    out_.route.source_mac = wire::MacAddress::from_bytes(in_.take(wire::MacAddress::kSize));
    return ether_type();
  }

  Layer vlan() {
    if (!has(wire::kVlanTagSize)) return Layer::kUnrelated;
    note_capture_point(in_.rest().first(2));
    out_.route.vlan = wire::VlanTag::from_bits(in_.read<uint16_t>());
    return ether_type();
  }

  Layer after_ip(uint8_t protocol) {
    out_.capture_point += out_.route.hop_limit;
    if (protocol == wire::kIpProtocolUdp) return Layer::kUdp;
    return protocol == kIpProtocolGre ? Layer::kGre : Layer::kUnrelated;
  }

  // The checksum is not looked at, since a capture at the sender may come before the NIC fills it in.
  Layer ipv4() {
    if (!has(wire::kIpv4HeaderSize)) return Layer::kUnrelated;
    covered_ = in_.rest();
    const auto first_byte = in_.read<unsigned, 1>();
    const std::size_t header_size = std::size_t{4} * (first_byte & 0xFU);
    out_.route.traffic_class = in_.read<uint8_t>();
    const std::size_t total_size = in_.read<uint16_t>();
    out_.ip_id = in_.read<uint16_t>();
    const auto fragment = in_.read<unsigned, 2>();
    out_.route.hop_limit = in_.read<uint8_t>();
    const auto protocol = in_.read<uint8_t>();
    in_.take(2);
    out_.route.source = wire::IpAddress::from_bytes(in_.take(wire::IpAddress::kV4Size));
    out_.route.destination = wire::IpAddress::from_bytes(in_.take(wire::IpAddress::kV4Size));

    const bool is_later_fragment = (fragment & 0x1FFFU) != 0;
    if (first_byte >> 4U != 4 || header_size < wire::kIpv4HeaderSize || is_later_fragment)
      return Layer::kUnrelated;
    claimed_size_ = total_size - std::min(total_size, header_size);
    // A first fragment is like a frame that is cut, and must not be read into its padding.
    if ((fragment & 0x2000U) != 0 && total_size >= header_size && total_size < covered_.size())
      in_ = wire::Reader{in_.rest().first(total_size - wire::kIpv4HeaderSize)};
    compute_icrc_ = header_size == wire::kIpv4HeaderSize ? wire::compute_icrc : nullptr;
    return skip_to(after_ip(protocol), header_size - wire::kIpv4HeaderSize);
  }

  /// An IPv6 header or a GRH. Gives its next header.
  std::optional<uint8_t> global_header() {
    if (!has(wire::kGrhSize)) return std::nullopt;
    covered_ = in_.rest();
    const auto first_word = in_.read<std::uint32_t>();
    out_.route.traffic_class = static_cast<uint8_t>(first_word >> 20U);
    out_.route.flow_label = first_word & wire::kFlowLabelMask;
    claimed_size_ = in_.read<uint16_t>();
    const auto next_header = in_.read<uint8_t>();
    out_.route.hop_limit = in_.read<uint8_t>();
    out_.route.source = wire::IpAddress::from_bytes(in_.take(wire::IpAddress::kSize));
    out_.route.destination = wire::IpAddress::from_bytes(in_.take(wire::IpAddress::kSize));
    out_.ip_id = 0;
    return first_word >> 28U == 6 ? std::optional{next_header} : std::nullopt;
  }

  Layer ipv6() {
    compute_icrc_ = wire::compute_icrc;
    return after_ip(global_header().value_or(0));
  }

  Layer grh() {
    compute_icrc_ = wire::compute_icrc_from_grh;
    return global_header() == kNextHeaderBth ? Layer::kBth : Layer::kUnrelated;
  }

  Layer lrh() {
    constexpr unsigned kBthFollows = 2;
    constexpr unsigned kGrhFollows = 3;
    if (!has(wire::kLrhSize)) return Layer::kUnrelated;
    covered_ = in_.rest();
    const unsigned next_header = in_.read<unsigned, 2>() & 3U;
    const auto destination = in_.read<uint16_t>();
    const std::size_t total_size = std::size_t{4} * (in_.read<unsigned, 2>() & 0x7FFU);
    const auto source = in_.read<uint16_t>();
    claimed_size_ = total_size - std::min(total_size, wire::kLrhSize);
    compute_icrc_ = wire::compute_icrc_from_lrh;
    Layer next = next_header == kBthFollows ? Layer::kBth : Layer::kUnrelated;
    if (next_header == kGrhFollows) next = grh();
    // LIDs are used even if there is a GRH, because only some of a port's packets have one.
    out_.route.source = address_of_lid(source);
    out_.route.destination = address_of_lid(destination);
    out_.encapsulation = Encapsulation::kInfiniBand;
    return next;
  }

  Layer udp() {
    constexpr std::size_t kVxlanHeaderSize = 8;
    if (!has(wire::kUdpHeaderSize)) return Layer::kUnrelated;
    out_.route.source_port = in_.read<uint16_t>();
    const auto port = in_.read<uint16_t>();
    has_two_lengths_ = in_.read<uint16_t>() != claimed_size_;
    in_.take(2);
    claimed_size_ -= std::min(claimed_size_, wire::kUdpHeaderSize);
    if (port == wire::kRoceUdpPort) return Layer::kBth;
    if (port != kVxlanPort && port != kLinuxVxlanPort) return Layer::kUnrelated;
    enter_tunnel();
    return skip_to(Layer::kEthernet, kVxlanHeaderSize);
  }

  Layer gre() {
    constexpr unsigned kHasSequence = 0x1000;
    constexpr unsigned kOptionalWords = 0xB000;
    if (!has(4)) return Layer::kUnrelated;
    const auto flags = in_.read<unsigned, 2>();
    Layer next = ether_type();
    // ERSPAN's first version has no header of its own, and shows that by having no sequence number.
    if (next == Layer::kErspan2 && (flags & kHasSequence) == 0) next = Layer::kEthernet;
    enter_tunnel();
    return skip_to(next, 4 * static_cast<std::size_t>(std::popcount(flags & kOptionalWords)));
  }

  Layer erspan3() {
    constexpr std::size_t kSize = 12;
    if (!has(kSize)) return Layer::kUnrelated;
    const auto flags = wire::Reader{in_.take(kSize).last(2)}.read<unsigned, 2>();
    const std::size_t platform_header_size = (flags & 1U) != 0 ? 8 : 0;
    const bool holds_ip = (flags >> 10U & 0x1FU) == 2;
    return holds_ip ? raw_ip(platform_header_size) : skip_to(Layer::kEthernet, platform_header_size);
  }

  void enter_tunnel() {
    has_two_lengths_ = false;
    if (has(claimed_size_)) in_ = wire::Reader{in_.take(claimed_size_)};
  }

  // A frame that is shorter than it claims counts as cut even if its record says otherwise, since switches
  // and packet brokers cut what they mirror with no word of it.
  Dissection transport() {
    if (has_two_lengths_ || claimed_size_ % 4 != 0 || claimed_size_ < wire::Bth::kSize + wire::kIcrcSize)
      return Dissection::kBadLength;
    if (!has(wire::Bth::kSize)) return Dissection::kCutBeforeBth;
    if (has(claimed_size_) && compute_icrc_ != nullptr)
      check_icrc(in_.rest().first(claimed_size_).last(wire::kIcrcSize));

    const wire::BthFraming framing = read_bth(in_, out_.headers.bth);
    const std::size_t overhead = out_.headers.size() + framing.pad_count + wire::kIcrcSize;
    // A bad ICRC explains any nonsense, and is what gets reported.
    if (out_.icrc != CapturedPacket::Icrc::kBad) {
      if (framing.version != 0) return Dissection::kBadTransportVersion;
      if (claimed_size_ < overhead) return Dissection::kBadLength;
    }
    extensions();
    out_.payload_size = static_cast<std::uint32_t>(claimed_size_ - std::min(claimed_size_, overhead));
    out_.payload = in_.rest().first(std::min<std::size_t>(out_.payload_size, in_.rest().size()));
    out_.payload_digest = digest_of(out_.payload.first(std::min(out_.payload.size(), kDigestedBytes)));
    return Dissection::kPacket;
  }

  void check_icrc(Bytes field) {
    out_.stored_icrc = wire::load_icrc(field);
    out_.computed_icrc = compute_icrc_({covered_.data(), field.data()});
    out_.icrc =
        out_.stored_icrc == out_.computed_icrc ? CapturedPacket::Icrc::kGood : CapturedPacket::Icrc::kBad;
  }

  void extensions() {
    const Bytes captured = in_.take(std::min(out_.opcode().extension_bytes(), in_.rest().size()));
    out_.extension_bytes_captured = static_cast<uint8_t>(captured.size());
    if (captured.empty()) return;
    std::array<std::byte, wire::kLongestHeaders> whole{};
    copy_bytes(captured, whole);
    wire::Reader in{whole};
    read_extensions(in, out_.headers);
  }

  wire::Reader in_;
  CapturedPacket& out_;
  /// What the last header with a length says is still to come.
  std::size_t claimed_size_ = 0;
  bool has_two_lengths_ = false;
  /// The frame from the first byte that the ICRC covers.
  Bytes covered_;
  std::uint32_t (*compute_icrc_)(Bytes) = nullptr;
};

}  // namespace

std::string_view describe(Encapsulation encapsulation) {
  if (encapsulation == Encapsulation::kInfiniBand) return "InfiniBand";
  return encapsulation == Encapsulation::kRoceV1 ? "RoCEv1" : "RoCEv2";
}

std::string name_of(const wire::IpAddress& address) {
  const auto lid = wire::Reader{Bytes{address.gid}.last(2)}.read<uint16_t>();
  return address == address_of_lid(lid) ? fmt::format("lid:{}", lid) : describe(address);
}

std::string describe_icrc(std::uint32_t icrc) { return fmt::format("{:#010x}", __builtin_bswap32(icrc)); }

Dissected::Dissected(const Record& record)
    : packet{.frame = record.number, .time = record.time, .capture_point = record.interface},
      link{record.link},
      outcome{Dissector{record, packet}.run(record.link)} {}

}  // namespace rocemu::capture
