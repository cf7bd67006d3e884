#include "emulator/capture/pcap/capture_reader.hpp"

#include <fmt/format.h>
#include <pcap/pcap.h>

#include <string_view>

namespace rocemu::capture {
namespace {

using namespace std::string_view_literals;

struct Packing {
  std::string_view magic;
  std::string_view tool;
};

constexpr std::array kOtherPackings{Packing{"\x28\xB5\x2F\xFD"sv, "zstd"}, Packing{"\xFD\x37zXZ"sv, "xz"},
                                    Packing{"\x04\x22\x4D\x18"sv, "lz4"}, Packing{"BZh"sv, "bzip2"}};

std::unique_ptr<FileFormat> open_any_format(InputStream& stream) {
  if (stream.is_at_end()) throw UnreadableCapture{"it is empty"};
  for (const auto open : {open_pcap, open_pcapng, open_erf}) {
    if (std::unique_ptr<FileFormat> format = open(stream)) return format;
  }
  const Bytes start = stream.peek(8);
  const std::string_view text{reinterpret_cast<const char*>(start.data()), start.size()};
  for (const auto& [magic, tool] : kOtherPackings) {
    if (text.starts_with(magic))
      throw UnreadableCapture{
          fmt::format("it is packed with {0}: pipe it through `{0} -dc`, and name the file -", tool)};
  }
  throw UnreadableCapture{"it is no capture: it starts like neither pcap, pcapng nor ERF"};
}

}  // namespace

std::string describe(LinkType link) {
  const auto number = static_cast<int>(link);
  const char* name = pcap_datalink_val_to_description(number);
  return name != nullptr ? fmt::format("{} ({})", number, name) : std::to_string(number);
}

CaptureReader::CaptureReader(const std::string& path) : stream_{path}, format_{open_any_format(stream_)} {}

const Record* CaptureReader::next() {
  try {
    if (!truncation_reason_.empty() || !format_->read(stream_, record_)) return nullptr;
  } catch (const TruncatedCapture& cause) {
    truncation_reason_ = cause.what();
    return nullptr;
  }
  record_.number = ++count_;
  return &record_;
}

}  // namespace rocemu::capture
