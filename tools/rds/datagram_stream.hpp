// The application on top of RDS: what it sends, and how it checks what arrives.
//
// Datagram N, counted from 0, holds N in 8 bytes, least significant first, and then at offset I the byte
// (N + length + I) % 251. A shorter one holds the start of that. After the last comes an end mark of 8 bytes:
// the number of datagrams, with the top bit set. None of this depends on RDS's own sequence numbers.
#pragma once

#include "tools/common/sizes.hpp"
#include "tools/common/waiting.hpp"
#include "wire/bytes.hpp"

namespace rocemu::clients::rds {

class DatagramStream {
 public:
  explicit DatagramStream(const Options& options);

  void start() { quota_.start(); }
  bool has_sent_all() const { return has_sent_all_; }
  std::vector<std::byte> next_datagram();

  /// Throws unless it is the next of the peer's stream.
  void take(Bytes datagram);
  bool has_received_all() const { return has_received_all_; }

  // The end marks are not counted.
  std::uint64_t sent() const { return sent_; }
  std::uint64_t received() const { return received_; }

 private:
  Quota quota_;
  Sizes sizes_;
  std::uint64_t seed_;
  /// The text to send in place of the numbered stream. Each side then sends the same count, and no end mark.
  std::optional<std::string> text_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  bool has_sent_all_ = false;
  bool has_received_all_ = false;
};

}  // namespace rocemu::clients::rds
