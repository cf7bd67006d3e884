// The AETH syndrome, and the two timer encodings of the reliable transport.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace rocemu::wire {

enum class SyndromeKind : std::uint8_t { kAck, kReceiverNotReady, kReserved, kNak };

enum class NakCode : std::uint8_t {
  kSequenceError,
  kInvalidRequest,
  kRemoteAccessError,
  kRemoteOperationalError,
  kInvalidRdRequest,
};

class Syndrome {
 public:
  /// The credit code of a responder that does not count its receives.
  static constexpr std::uint8_t kNoCredits = 0x1F;

  constexpr Syndrome() = default;
  explicit constexpr Syndrome(std::uint8_t raw) : raw_{raw} {}

  static constexpr Syndrome ack() { return {}; }
  /// The count is rounded down to one that has a code.
  static constexpr Syndrome ack_with_credits(std::size_t receives) {
    const auto codes_up_to_it = std::ranges::upper_bound(kCredits, receives) - kCredits.begin();
    return {SyndromeKind::kAck, static_cast<std::uint8_t>(codes_up_to_it - 1)};
  }
  static constexpr Syndrome receiver_not_ready(std::uint8_t timer) {
    return {SyndromeKind::kReceiverNotReady, timer};
  }
  static constexpr Syndrome nak(NakCode code) {
    return {SyndromeKind::kNak, static_cast<std::uint8_t>(code)};
  }

  constexpr std::uint8_t raw() const { return raw_; }
  constexpr SyndromeKind kind() const { return static_cast<SyndromeKind>(raw_ >> 5U & 3U); }
  /// The credit code, RNR timer code or NAK code, as `kind()` says.
  constexpr std::uint8_t code() const { return raw_ & 0x1FU; }
  constexpr NakCode nak_code() const { return static_cast<NakCode>(code()); }
  constexpr bool is_sequence_nak() const { return *this == nak(NakCode::kSequenceError); }
  /// Whether this is a NAK that ends the connection.
  constexpr bool is_fatal_nak() const { return kind() == SyndromeKind::kNak && !is_sequence_nak(); }
  /// The number of receive WQEs that the responder has for the messages after its MSN, if it says.
  constexpr std::optional<std::uint32_t> credits() const {
    return kind() == SyndromeKind::kAck && code() != kNoCredits ? std::optional{kCredits[code()]}
                                                                : std::nullopt;
  }
  constexpr bool operator==(const Syndrome&) const = default;

 private:
  static constexpr std::array<std::uint32_t, kNoCredits> kCredits{
      0,   1,   2,   3,   4,    6,    8,    12,   16,   24,   32,   48,    64,    96,    128,  192,
      256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768};

  constexpr Syndrome(SyndromeKind kind, std::uint8_t code)
      : raw_{static_cast<std::uint8_t>(static_cast<unsigned>(kind) << 5U | (code & 0x1FU))} {}

  std::uint8_t raw_ = kNoCredits;
};

/// The least time that a requester waits after an RNR NAK. Code 0 is the longest.
constexpr std::chrono::microseconds rnr_delay(std::uint8_t code) {
  constexpr std::array<std::uint32_t, 32> kMicroseconds{
      655'360, 10,     20,     30,     40,     60,      80,      120,     160,     240,    320,
      480,     640,    960,    1'280,  1'920,  2'560,   3'840,   5'120,   7'680,   10'240, 15'360,
      20'480,  30'720, 40'960, 61'440, 81'920, 122'880, 163'840, 245'760, 327'680, 491'520};
  return std::chrono::microseconds{kMicroseconds[code & 0x1FU]};
}

/// The local ACK timeout for exponents 1 to 31. Exponent 0 means that there is no timer.
constexpr std::chrono::nanoseconds ack_timeout(std::uint8_t exponent) {
  return std::chrono::nanoseconds{std::uint64_t{4096} << (exponent & 0x1FU)};
}

}  // namespace rocemu::wire
