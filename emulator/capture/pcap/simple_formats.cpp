// pcap and ERF: a row of records, each behind a header of fixed size.
#include <fmt/format.h>

#include <ratio>

#include "emulator/capture/pcap/file_format.hpp"

namespace rocemu::capture {
namespace {

using std::uint32_t;

struct PcapFlavour {
  uint32_t magic;
  Time tick;
  std::size_t record_header_size;
};

constexpr std::size_t kPcapHeaderSize = 24;
constexpr std::array kPcapFlavours{
    PcapFlavour{0xA1B2'C3D4, std::chrono::microseconds{1}, 16},
    PcapFlavour{0xA1B2'3C4D, std::chrono::nanoseconds{1}, 16},
    // The variant that some routers' tcpdump writes.
    PcapFlavour{0xA1B2'CD34, std::chrono::microseconds{1}, 24},
};

class Pcap final : public FileFormat {
 public:
  Pcap(InputStream& stream, PcapFlavour flavour, bool is_big_endian)
      : flavour_{flavour},
        is_big_endian_{is_big_endian},
        // The upper half may announce an FCS. It is ignored, because each packet's own lengths show where it
        // ends.
        link_{OrderedReader{stream.take(kPcapHeaderSize).last(4), is_big_endian}.read<uint32_t>() & 0xFFFFU} {
  }

  bool read(InputStream& stream, Record& record) override {
    if (stream.is_at_end()) return false;
    OrderedReader header{stream.take(flavour_.record_header_size), is_big_endian_};
    record.time = std::chrono::seconds{header.read<uint32_t>()};
    record.time += flavour_.tick * header.read<uint32_t>();
    const auto size = header.read<uint32_t>();
    if (size > kLongestRecord)
      throw TruncatedCapture{fmt::format("it is damaged: a frame claims {} bytes", size)};
    record.link = link_;
    record.bytes = stream.take(size);
    return true;
  }

 private:
  PcapFlavour flavour_;
  bool is_big_endian_;
  LinkType link_;
};

class Erf final : public FileFormat {
 public:
  bool read(InputStream& stream, Record& record) override {
    if (stream.is_at_end()) return false;
    const Bytes start = stream.peek(ErfHeader::kSize);
    const ErfHeader header =
        ErfHeader::parse(start.size() == ErfHeader::kSize ? start : stream.take(ErfHeader::kSize));
    if (header.record_size < ErfHeader::kSize)
      throw TruncatedCapture{"it is damaged: a record is shorter than its header"};
    record = {.time = header.time, .link = LinkType::kErf, .bytes = stream.take(header.record_size)};
    return true;
  }
};

}  // namespace

ErfHeader ErfHeader::parse(Bytes bytes) {
  OrderedReader stamp{bytes, /*is_big_endian=*/false};
  const std::uint64_t fraction = stamp.read<uint32_t>();
  const std::chrono::seconds seconds{stamp.read<uint32_t>()};
  wire::Reader in{stamp.rest()};
  const auto type = in.read<unsigned, 1>();
  return {.time = seconds + Time{((fraction * std::nano::den) + (1U << 31U)) >> 32U},
          .type = static_cast<Type>(type & 0x7FU),
          .has_extension = (type & 0x80U) != 0,
          .port = static_cast<std::uint8_t>(in.read<unsigned, 1>() & 3U),
          .record_size = in.read<std::uint16_t>()};
}

std::unique_ptr<FileFormat> open_pcap(InputStream& stream) {
  const Bytes magic = stream.peek(4);
  if (magic.size() < 4) return nullptr;
  for (const PcapFlavour& flavour : kPcapFlavours) {
    for (const bool is_big_endian : {false, true}) {
      if (OrderedReader{magic, is_big_endian}.read<uint32_t>() == flavour.magic)
        return std::make_unique<Pcap>(stream, flavour, is_big_endian);
    }
  }
  return nullptr;
}

// ERF has no magic number, so its first records must each end where a sound one begins.
std::unique_ptr<FileFormat> open_erf(InputStream& stream) {
  constexpr int kRecordsToTry = 4;
  std::size_t offset = 0;
  for (int tried = 0; tried < kRecordsToTry; ++tried) {
    const Bytes start = stream.peek(offset + ErfHeader::kSize);
    if (start.size() == offset && tried > 0) break;
    if (start.size() < offset + ErfHeader::kSize) return nullptr;
    const ErfHeader header = ErfHeader::parse(start.subspan(offset));
    using enum ErfHeader::Type;
    const bool is_known =
        header.type == kEthernet || header.type == kInfiniBand || header.type == kProvenance;
    if (!is_known || header.record_size <= ErfHeader::kSize) return nullptr;
    offset += header.record_size;
  }
  return std::make_unique<Erf>();
}

}  // namespace rocemu::capture
