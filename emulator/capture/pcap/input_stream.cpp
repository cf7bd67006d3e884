#include "emulator/capture/pcap/input_stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <new>
#include <system_error>

namespace rocemu::capture {
namespace {

/// Small enough to stay in the cache between the read and the CRC.
constexpr std::size_t kReadSize = std::size_t{256} << 10U;
constexpr const char* kCutShort = "it is cut short";

std::string error_of(gzFile file) {
  int code = Z_OK;
  gzerror(file, &code);
  if (code == Z_OK) return {};
  if (code == Z_ERRNO) return std::generic_category().message(errno);
  return code == Z_BUF_ERROR ? kCutShort : "its gzip data is damaged";
}

}  // namespace

void InputStream::Close::operator()(gzFile_s* file) const { gzclose(file); }

InputStream::InputStream(const std::string& path) : buffer_(kReadSize) {
  const int descriptor = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw UnreadableCapture{std::generic_category().message(errno)};
  file_.reset(gzdopen(descriptor, "rb"));
  if (!file_) throw std::bad_alloc{};
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode))
    file_size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputStream::refill(std::size_t size) {
  std::size_t filled = unread_.size();
  if (filled > 0) std::memmove(buffer_.data(), unread_.data(), filled);
  buffer_.resize(std::max(buffer_.size(), size));
  while (filled < size && !has_ended_) {
    const int count =
        gzread(file_.get(), buffer_.data() + filled, static_cast<unsigned>(buffer_.size() - filled));
    has_ended_ = count <= 0;
    if (has_ended_) {
      error_ = error_of(file_.get());
    } else {
      filled += static_cast<std::size_t>(count);
    }
  }
  unread_ = Bytes{buffer_}.first(filled);
}

Bytes InputStream::take(std::size_t size) {
  const Bytes taken = peek(size);
  if (taken.size() < size) throw TruncatedCapture{error_.empty() ? kCutShort : error_};
  unread_ = unread_.subspan(size);
  return taken;
}

void InputStream::skip(std::size_t size) {
  while (size > 0) size -= take(std::min(size, kReadSize)).size();
}

bool InputStream::is_at_end() {
  if (!peek(1).empty()) return false;
  if (!error_.empty()) throw TruncatedCapture{error_};
  return true;
}

std::optional<double> InputStream::fraction_read() const {
  if (file_size_ == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(gzoffset(file_.get())) / static_cast<double>(file_size_));
}

}  // namespace rocemu::capture
