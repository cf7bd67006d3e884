// The bytes of a file or of standard input, decompressed if they are gzip.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/capture/pcap/record.hpp"

struct gzFile_s;

namespace rocemu::capture {

/// The file cannot be read any further, but the records before this point are valid.
class TruncatedCapture : public UnreadableCapture {
 public:
  using UnreadableCapture::UnreadableCapture;
};

class InputStream {
 public:
  /// "-" is standard input. Throws if it cannot be opened.
  explicit InputStream(const std::string& path);

  /// The next `size` bytes, or all that are left. They stay valid until the next call.
  Bytes peek(std::size_t size) {
    if (unread_.size() < size && !has_ended_) refill(size);
    return unread_.first(std::min(size, unread_.size()));
  }
  // These throw `TruncatedCapture` if the bytes are not there.
  Bytes take(std::size_t size);
  void skip(std::size_t size);
  /// Throws `TruncatedCapture` if the data ends because of a read error or broken compression.
  bool is_at_end();

  /// From 0 to 1. Nothing for a pipe.
  std::optional<double> fraction_read() const;

 private:
  struct Close {
    void operator()(gzFile_s* file) const;
  };

  void refill(std::size_t size);

  std::unique_ptr<gzFile_s, Close> file_;
  std::uint64_t file_size_ = 0;
  std::vector<std::byte> buffer_;
  Bytes unread_;
  bool has_ended_ = false;
  std::string error_;
};

}  // namespace rocemu::capture
