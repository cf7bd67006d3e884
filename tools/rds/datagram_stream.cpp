#include "tools/rds/datagram_stream.hpp"

#include <fmt/core.h>

#include "tools/common/program.hpp"
#include "tools/rds/wire_format.hpp"

namespace rocemu::clients::rds {
namespace {

constexpr std::size_t kNumberSize = 8;
constexpr std::uint64_t kEndBit = std::uint64_t{1} << 63U;
// A prime, so that a fragment in the wrong place shows.
constexpr std::size_t kPeriod = 251;

std::vector<std::byte> numbered_datagram(std::uint64_t number, std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t offset = 0; offset < size; ++offset) {
    if (offset < kNumberSize) {
      bytes[offset] = static_cast<std::byte>(number >> (8 * offset));
    } else {
      bytes[offset] = static_cast<std::byte>((number + size + offset) % kPeriod);
    }
  }
  return bytes;
}

std::uint64_t number_in(Bytes datagram) {
  std::uint64_t number = 0;
  for (std::size_t offset = 0; offset < kNumberSize; ++offset) {
    number |= std::to_integer<std::uint64_t>(datagram[offset]) << (8 * offset);
  }
  return number;
}

}  // namespace

DatagramStream::DatagramStream(const Options& options)
    : quota_{options},
      sizes_{options.text("size", "0-10K"), kLargestDatagram},
      seed_{options.number("seed", {}, "1")} {
  if (!options.has("text")) return;
  for (const char* name : {"size", "seed", "duration"}) {
    if (options.has(name)) throw UsageError{fmt::format("--{} cannot go with --text", name)};
  }
  if (!quota_.allows(0)) throw UsageError{"--text needs a --count of at least 1"};
  text_ = options.text("text");
}

std::vector<std::byte> DatagramStream::next_datagram() {
  if (text_) {
    has_sent_all_ = !quota_.allows(++sent_);
    const Bytes bytes = std::as_bytes(std::span{*text_});
    return {bytes.begin(), bytes.end()};
  }
  has_sent_all_ = !quota_.allows(sent_);
  if (has_sent_all_) return numbered_datagram(kEndBit | sent_, kNumberSize);
  const std::uint64_t number = sent_++;
  return numbered_datagram(number, sizes_.pick(scramble(scramble(seed_) + number)));
}

void DatagramStream::take(Bytes datagram) {
  if (text_) {
    say("received: " + std::string{reinterpret_cast<const char*>(datagram.data()), datagram.size()});
    has_received_all_ = !quota_.allows(++received_);
    return;
  }
  if (has_received_all_) throw std::runtime_error{"a datagram came after the end of the peer's stream"};
  if (datagram.size() >= kNumberSize) {
    const std::uint64_t number = number_in(datagram);
    has_received_all_ = datagram.size() == kNumberSize && number == (kEndBit | received_);
    if (has_received_all_) return;
    if (number != received_) {
      throw std::runtime_error{
          fmt::format("datagram {} was due, but what came has the number {}", received_, number)};
    }
  }
  const std::vector<std::byte> expected = numbered_datagram(received_, datagram.size());
  if (const auto [got, wanted] = std::ranges::mismatch(datagram, expected); got != datagram.end()) {
    throw std::runtime_error{fmt::format("datagram {} of {} bytes: offset {} holds {:#04x}, not {:#04x}",
                                         received_, datagram.size(), got - datagram.begin(),
                                         std::to_integer<int>(*got), std::to_integer<int>(*wanted))};
  }
  ++received_;
}

}  // namespace rocemu::clients::rds
