// The messages of the Sockets Direct Protocol (SDP), as plain values.
#pragma once

#include <optional>
#include <string_view>

#include "wire/ip_service.hpp"

namespace rocemu::wire {

/// The rdma_cm port space. Linux called it `RDMA_PS_SDP` while it had one.
inline constexpr std::uint16_t kSdpPortSpace = 0x0001;

/// A message ID. A peer may send any other number.
enum class SdpMid : std::uint8_t {
  kHello = 0x00,
  kHelloAck = 0x01,
  kDisConn = 0x02,
  kAbortConn = 0x03,
  kSendSm = 0x04,
  kRdmaWrCompl = 0x05,
  kRdmaRdCompl = 0x06,
  kModeChange = 0x07,
  kSrcAvailCancel = 0x08,
  kSinkAvailCancel = 0x09,
  kSinkCancelAck = 0x0A,
  kChRcvBuf = 0x0B,
  kChRcvBufAck = 0x0C,
  kSuspComm = 0x0D,
  kSuspCommAck = 0x0E,
  kSinkAvail = 0xFD,
  kSrcAvail = 0xFE,
  kData = 0xFF,
};

/// The name that the specification gives the message, or "unknown".
std::string_view describe(SdpMid mid);

/// A message sequence number. It wraps, so it has distances and no order.
class Mseq {
 public:
  constexpr Mseq() = default;
  constexpr explicit Mseq(std::uint32_t raw) : raw_{raw} {}

  constexpr std::uint32_t raw() const { return raw_; }
  constexpr Mseq operator+(std::uint32_t messages) const { return Mseq{raw_ + messages}; }
  constexpr bool operator==(const Mseq&) const = default;
  /// Negative when this number is behind `other`.
  constexpr std::int32_t ahead_of(Mseq other) const { return static_cast<std::int32_t>(raw_ - other.raw_); }

 private:
  std::uint32_t raw_ = 0;
};

/// The Base Sockets Direct Header, with which every message starts.
struct Bsdh {
  static constexpr std::uint32_t kSize = 16;
  SdpMid mid{};
  std::uint8_t flags = 0;
  /// How many receives the sender has posted.
  std::uint16_t bufs = 0;
  /// Of the whole message, with this header.
  std::uint32_t length = 0;
  Mseq mseq{};
  /// The last MSeq that the sender has received.
  Mseq mseq_ack{};
};

/// The buffer that a SrcAvail offers for RDMA reads. It includes the bytes that the message itself carries.
struct SrcAvailHeader {
  static constexpr std::uint32_t kSize = 16;
  std::uint32_t length = 0;
  std::uint32_t rkey = 0;
  std::uint64_t address = 0;
};

/// A message that travels as an RC send. It borrows its payload.
struct SdpMessage {
  Bsdh bsdh{};
  /// Only in SrcAvail.
  SrcAvailHeader advert{};
  /// In RdmaRdCompl, the bytes that were read. In ChRcvBuf and ChRcvBufAck, the payload that a buffer holds.
  std::uint32_t size = 0;
  Bytes payload{};

  /// Gives nothing if the bytes end within the headers. It does not check the length in the BSDH, so the
  /// first packet of a message is enough.
  static std::optional<SdpMessage> parse(Bytes bytes);
  /// The size of the BSDH and of the header that follows it.
  static std::uint32_t header_size(SdpMid mid);
  bool has_size() const { return header_size(bsdh.mid) == Bsdh::kSize + sizeof size; }
  /// Returns the part of `buffer` that it has filled.
  Bytes write(MutableBytes buffer) const;
};

/// Hello, which is the private data of a REQ, or HelloAck, which is that of a REP.
struct SdpHello {
  static constexpr std::uint32_t kHelloSize = 92;
  static constexpr std::uint32_t kHelloAckSize = 196;
  static constexpr std::uint8_t kVersion = 0x22;

  Bsdh bsdh{};
  /// The major version is in the high nibble.
  std::uint8_t version = kVersion;
  /// How many SrcAvail messages may be open at once.
  std::uint8_t max_adverts = 1;
  /// Only in Hello: the size that the sender would like its peer's receive buffers to have.
  std::uint32_t desired_receive_size = 0;
  /// The size of the sender's receive buffers, with the BSDH.
  std::uint32_t receive_size = 0;

  /// For both functions, `private_data` must hold at least `kHelloSize` bytes.
  static SdpHello parse(Bytes private_data);
  /// Leaves out the addresses, which rdma_cm fills in.
  void write(MutableBytes private_data) const;
  bool has_known_version() const { return version >> 4U == kVersion >> 4U; }
};

/// On SDP's port space a REQ has no IP CM header, and the Hello holds the same fields.
/// Gives nothing for another major version of SDP, or an unknown version of IP.
std::optional<IpServiceHeader> addresses_in_hello(Bytes hello);
void put_addresses_in_hello(const IpServiceHeader& addresses, MutableBytes hello);

}  // namespace rocemu::wire
