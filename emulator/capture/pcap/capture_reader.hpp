// Reads a capture file of any supported kind, one record at a time.
#pragma once

#include "emulator/capture/pcap/file_format.hpp"

namespace rocemu::capture {

class CaptureReader {
 public:
  /// "-" is standard input. Throws with the cause if the file is no capture.
  explicit CaptureReader(const std::string& path);

  /// Null at the end. The record stays valid until the next call.
  const Record* next();
  /// Why the file ended too soon. Empty if it did not.
  const std::string& truncation_reason() const { return truncation_reason_; }
  std::optional<double> fraction_read() const { return stream_.fraction_read(); }

 private:
  InputStream stream_;
  std::unique_ptr<FileFormat> format_;
  Record record_;
  std::uint64_t count_ = 0;
  std::string truncation_reason_;
};

}  // namespace rocemu::capture
