// pcapng: sections of blocks, with any number of interfaces.
#include <fmt/format.h>

#include <cmath>
#include <string_view>

#include "emulator/capture/pcap/file_format.hpp"

namespace rocemu::capture {
namespace {

enum class BlockType : std::uint32_t {
  kInterface = 1,
  kObsoletePacket = 2,
  kSimplePacket = 3,
  kEnhancedPacket = 6,
  kJournalEntry = 9,
  kCustom = 0xBAD,
  kCustomNotToCopy = 0x4000'0BAD,
  kSection = 0x0A0D'0D0A,
};

/// The type, and the length at both ends.
constexpr std::uint32_t kBlockFraming = 12;
constexpr std::uint32_t kByteOrderMagic = 0x1A2B'3C4D;
constexpr std::size_t kMaxInterfaces = 65'536;

void require_intact(bool is_intact, std::string_view what) {
  if (!is_intact) throw TruncatedCapture{fmt::format("it is damaged: {}", what)};
}

struct InterfaceDescription {
  LinkType link{};
  std::uint32_t snap_length = 0;
  long double nanoseconds_per_tick = 1000;
  std::int64_t offset_seconds = 0;

  Time time_of(std::uint64_t ticks) const {
    constexpr long double kLatest = 0x1p62L - 1;
    const long double time = (ticks * nanoseconds_per_tick) + (offset_seconds * 1e9L);
    return Time{static_cast<Time::rep>(std::clamp(time, 0.0L, kLatest))};
  }
};

class Pcapng final : public FileFormat {
 public:
  bool read(InputStream& stream, Record& record) override {
    while (!stream.is_at_end()) {
      if (read_block(stream, record)) return true;
    }
    return false;
  }

 private:
  /// True if the block has a frame number.
  bool read_block(InputStream& stream, Record& record) {
    const Bytes start = stream.peek(kBlockFraming);
    if (start.size() < kBlockFraming) stream.take(kBlockFraming);
    const BlockType type{OrderedReader{start, is_big_endian_}.read<std::uint32_t>()};
    if (type == BlockType::kSection) start_section(start.last(4));
    const auto size = OrderedReader{start.subspan(4), is_big_endian_}.read<std::uint32_t>();
    require_intact(size >= kBlockFraming && size % 4 == 0, "a block has an impossible length");

    switch (type) {
      case BlockType::kInterface: add_interface(take_body(stream, size, 8)); return false;
      case BlockType::kSimplePacket: read_simple_packet(take_body(stream, size, 4), record); return true;
      case BlockType::kObsoletePacket:
      case BlockType::kEnhancedPacket: read_packet(take_body(stream, size, 20), type, record); return true;
      default:
        stream.skip(size);
        record = {.time = record.time};
        return type == BlockType::kJournalEntry || type == BlockType::kCustom ||
               type == BlockType::kCustomNotToCopy;
    }
  }

  OrderedReader take_body(InputStream& stream, std::uint32_t size, std::uint32_t least) const {
    require_intact(size >= kBlockFraming + least && size <= kLongestRecord,
                   "a block has an impossible length");
    const Bytes block = stream.take(size);
    require_intact(OrderedReader{block.last(4), is_big_endian_}.read<std::uint32_t>() == size,
                   "the two lengths of a block differ");
    return {block.subspan(8, size - kBlockFraming), is_big_endian_};
  }

  void start_section(Bytes magic) {
    is_big_endian_ = wire::Reader{magic}.read<std::uint32_t>() == kByteOrderMagic;
    require_intact(OrderedReader{magic, is_big_endian_}.read<std::uint32_t>() == kByteOrderMagic,
                   "a section has no byte order");
    interfaces_.clear();
  }

  void add_interface(OrderedReader body) {
    constexpr std::uint16_t kResolutionOption = 9;
    constexpr std::uint16_t kOffsetOption = 14;
    require_intact(interfaces_.size() < kMaxInterfaces, "it has too many interfaces");
    InterfaceDescription& interface =
        interfaces_.emplace_back(InterfaceDescription{.link = LinkType{body.read<std::uint16_t>()}});
    body.take(2);
    interface.snap_length = body.read<std::uint32_t>();
    while (body.rest().size() >= 4) {
      const auto code = body.read<std::uint16_t>();
      const std::size_t size = body.read<std::uint16_t>();
      if (code == 0 || size > body.rest().size()) break;
      OrderedReader value{body.take(size + (-size % 4)), is_big_endian_};
      if (code == kResolutionOption && size == 1) {
        const unsigned resolution = value.read<std::uint8_t>();
        interface.nanoseconds_per_tick =
            1e9L / std::pow(resolution >= 0x80U ? 2.0L : 10.0L, resolution & 0x7FU);
      }
      if (code == kOffsetOption && size == 8)
        interface.offset_seconds = static_cast<std::int64_t>(value.read<std::uint64_t>());
    }
  }

  const InterfaceDescription& interface_at(std::uint32_t index) const {
    require_intact(index < interfaces_.size(), "a packet names an interface that is not described");
    return interfaces_[index];
  }

  void read_packet(OrderedReader body, BlockType type, Record& record) const {
    OrderedReader id{body.take(4), is_big_endian_};
    record.interface =
        type == BlockType::kEnhancedPacket ? id.read<std::uint32_t>() : id.read<std::uint16_t>();
    const InterfaceDescription& interface = interface_at(record.interface);
    const std::uint64_t high_ticks = body.read<std::uint32_t>();
    record.time = interface.time_of(high_ticks << 32U | body.read<std::uint32_t>());
    record.link = interface.link;
    const auto size = body.read<std::uint32_t>();
    body.take(4);  // the length on the wire
    require_intact(size <= body.rest().size(), "a packet is longer than its block");
    record.bytes = body.take(size);
  }

  /// It has no time, and so keeps that of the record before.
  void read_simple_packet(OrderedReader body, Record& record) const {
    const InterfaceDescription& interface = interface_at(0);
    const std::size_t wire_size = body.read<std::uint32_t>();
    const std::size_t size = std::min(
        {wire_size, body.rest().size(), interface.snap_length == 0 ? wire_size : interface.snap_length});
    record = {.time = record.time, .link = interface.link, .bytes = body.take(size)};
  }

  bool is_big_endian_ = false;
  std::vector<InterfaceDescription> interfaces_;
};

}  // namespace

std::unique_ptr<FileFormat> open_pcapng(InputStream& stream) {
  const Bytes magic = stream.peek(4);
  if (magic.size() < 4 || BlockType{wire::Reader{magic}.read<std::uint32_t>()} != BlockType::kSection)
    return nullptr;
  return std::make_unique<Pcapng>();
}

}  // namespace rocemu::capture
