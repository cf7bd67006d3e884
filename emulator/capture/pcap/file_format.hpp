// The readers of each capture file format. libpcap would not do: it reads neither ERF nor a pcapng file whose
// interfaces differ, and it skips records that Wireshark gives a frame number.
#pragma once

#include <endian.h>

#include <cstring>
#include <memory>

#include "emulator/capture/pcap/input_stream.hpp"
#include "emulator/capture/pcap/record.hpp"

namespace rocemu::capture {

/// No tool writes a longer frame, so a greater length means a damaged file.
inline constexpr std::uint32_t kLongestRecord = 1U << 20U;

class FileFormat {
 public:
  virtual ~FileFormat() = default;
  /// Fills in all but the number. False at the end of the file; throws `TruncatedCapture` if that comes too
  /// soon.
  virtual bool read(InputStream& stream, Record& record) = 0;
};

// Each returns null, and consumes nothing, if the file is of another format.
std::unique_ptr<FileFormat> open_pcap(InputStream& stream);
std::unique_ptr<FileFormat> open_pcapng(InputStream& stream);
std::unique_ptr<FileFormat> open_erf(InputStream& stream);

/// Reads fields in the byte order of the machine that wrote the file.
class OrderedReader {
 public:
  OrderedReader(Bytes bytes, bool is_big_endian) : in_{bytes}, is_big_endian_{is_big_endian} {}

  template <std::unsigned_integral T>
  T read() {
    if (is_big_endian_) return in_.read<T>();
    std::uint64_t value = 0;
    std::memcpy(&value, in_.take(sizeof(T)).data(), sizeof(T));
    return static_cast<T>(le64toh(value));
  }

  Bytes take(std::size_t size) { return in_.take(size); }
  Bytes rest() const { return in_.rest(); }

 private:
  wire::Reader in_;
  bool is_big_endian_;
};

/// The header of a record in Endace's format, which also occurs inside pcap files.
struct ErfHeader {
  static constexpr std::size_t kSize = 16;
  enum class Type : std::uint8_t { kEthernet = 2, kInfiniBand = 21, kProvenance = 27 };

  /// `bytes` holds at least `kSize`.
  static ErfHeader parse(Bytes bytes);

  Time time{};
  Type type{};
  bool has_extension = false;
  std::uint8_t port = 0;
  std::uint16_t record_size = 0;
};

}  // namespace rocemu::capture
