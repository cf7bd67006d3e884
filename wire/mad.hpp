// The management datagrams (MADs) of the connection manager, as plain values.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::wire {

/// Every MAD is one UD send of this size, from QP 1 to QP 1.
inline constexpr std::size_t kMadSize = 256;
inline constexpr Qpn kManagementQp{1};
inline constexpr std::uint32_t kManagementQkey = 0x8001'0000;

/// A communication ID, which names one side of a connection. Each side picks its own.
enum class CommId : std::uint32_t { kNone = 0 };

/// A CM message carries no length for its private data, so the receiver always sees the whole area.
template <std::size_t Size>
using PrivateData = std::array<std::byte, Size>;

enum class CmTransport : std::uint8_t { kRc, kUc, kRd, kExtended };

/// The message that an MRA or a REJ answers.
enum class CmSubject : std::uint8_t { kRequest, kReply, kOther };

/// The REJ reasons that we use. A peer may send any other number.
enum class RejectReason : std::uint16_t {
  kTimeout = 4,
  kInvalidCommId = 6,
  kNoSuchService = 8,
  kInvalidTransport = 9,
  kStaleConnection = 10,
  kInvalidGid = 12,
  kInvalidMtu = 26,
  kRefused = 28,
  kVendorOptionNotSupported = 35,
};

enum class SidrStatus : std::uint8_t { kFound, kNoSuchService, kRefused, kNoQp };

// These explain a code in words, where "it" stands for the sender.
std::string_view explain(RejectReason reason);
std::string_view explain(SidrStatus status);

/// The primary or alternate path in a REQ. "Local" is the sender of the REQ.
struct CmPath {
  std::uint16_t local_lid = 0;
  std::uint16_t remote_lid = 0;
  IpAddress local{};
  IpAddress remote{};
  std::uint32_t flow_label = 0;
  std::uint8_t rate = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t service_level = 0;
  bool is_subnet_local = false;
  std::uint8_t ack_timeout = 0;
};

/// REQ. Its timeouts are exponents, as for `ack_timeout`.
struct ConnectRequest {
  static constexpr std::uint16_t kAttribute = 0x10;
  CommId sender{};
  std::uint64_t service_id = 0;
  std::uint64_t guid = 0;
  std::uint32_t qkey = 0;
  Qpn qpn{};
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  /// How long the sender waits for the receiver.
  std::uint8_t remote_response_timeout = 0;
  CmTransport transport{};
  bool flow_control = false;
  /// The PSN that the sender expects to receive first.
  Psn starting_psn{};
  /// How long the receiver is to wait for the sender.
  std::uint8_t local_response_timeout = 0;
  std::uint8_t retry_count = 0;
  std::uint16_t pkey = 0;
  /// 1 is 256 bytes, and 5 is 4096.
  std::uint8_t mtu_code = 0;
  /// The RNR retry count for the receiver's QP.
  std::uint8_t rnr_retry = 0;
  std::uint8_t max_cm_retries = 0;
  bool has_srq = false;
  std::uint8_t extended_transport = 0;
  CmPath path{};
  CmPath alternate_path{};
  PrivateData<92> private_data{};
};

/// MRA: the message has arrived, and its answer will take longer.
struct Mra {
  static constexpr std::uint16_t kAttribute = 0x11;
  CommId sender{};
  CommId receiver{};
  CmSubject subject{};
  std::uint8_t service_timeout = 0;
  PrivateData<222> private_data{};
};

/// REJ: refuses a REQ or a REP, or gives up on a connection that is not yet established.
struct ConnectReject {
  static constexpr std::uint16_t kAttribute = 0x12;
  CommId sender{};
  CommId receiver{};
  CmSubject subject{};
  std::uint8_t info_size = 0;
  RejectReason reason{};
  std::array<std::byte, 72> info{};
  PrivateData<148> private_data{};
};

/// REP: accepts a REQ.
struct ConnectReply {
  static constexpr std::uint16_t kAttribute = 0x13;
  CommId sender{};
  CommId receiver{};
  std::uint32_t qkey = 0;
  Qpn qpn{};
  Psn starting_psn{};
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t ack_delay = 0;
  std::uint8_t failover = 0;
  bool flow_control = false;
  std::uint8_t rnr_retry = 0;
  bool has_srq = false;
  std::uint64_t guid = 0;
  PrivateData<196> private_data{};
};

/// RTU: accepts a REP, which establishes the connection.
struct ReadyToUse {
  static constexpr std::uint16_t kAttribute = 0x14;
  CommId sender{};
  CommId receiver{};
  PrivateData<224> private_data{};
};

/// DREQ: asks to disconnect.
struct DisconnectRequest {
  static constexpr std::uint16_t kAttribute = 0x15;
  CommId sender{};
  CommId receiver{};
  Qpn receiver_qpn{};
  PrivateData<220> private_data{};
};

/// DREP: confirms a DREQ.
struct DisconnectReply {
  static constexpr std::uint16_t kAttribute = 0x16;
  CommId sender{};
  CommId receiver{};
  PrivateData<224> private_data{};
};

/// SIDR_REQ: which UD QP offers this service?
struct SidrRequest {
  static constexpr std::uint16_t kAttribute = 0x17;
  CommId sender{};
  std::uint16_t pkey = 0;
  std::uint64_t service_id = 0;
  PrivateData<216> private_data{};
};

/// SIDR_REP: names the QP and its Q_Key, or says why there is none.
struct SidrReply {
  static constexpr std::uint16_t kAttribute = 0x18;
  CommId receiver{};
  SidrStatus status{};
  std::uint8_t info_size = 0;
  Qpn qpn{};
  std::uint64_t service_id = 0;
  std::uint32_t qkey = 0;
  std::array<std::byte, 72> info{};
  PrivateData<136> private_data{};
};

/// The alternatives are in the order of their attribute IDs.
using CmMessage = std::variant<ConnectRequest, Mra, ConnectReject, ConnectReply, ReadyToUse,
                               DisconnectRequest, DisconnectReply, SidrRequest, SidrReply>;

struct Mad {
  /// The transaction ID. A response repeats that of its request.
  std::uint64_t transaction = 0;
  CmMessage message;

  /// The two communication IDs. Each is `kNone` if the message has no such field.
  CommId sender() const;
  CommId receiver() const;
  /// The message's name as the specification abbreviates it, such as "REQ".
  std::string_view name() const;
};

struct MadField {
  using Value = std::variant<std::uint64_t, std::string>;
  std::string name;
  Value value;
};

enum class MadError : std::uint8_t { kBadLength, kBadVersion, kNotCm, kBadMethod, kUnknownAttribute };

/// Fills `mad` from the payload of a packet, or says why it cannot.
[[nodiscard]] std::optional<MadError> parse_mad(Bytes payload, Mad& mad);
std::array<std::byte, kMadSize> serialize(Mad mad);
/// The message's fields for a listing, in the order of the wire.
std::vector<MadField> fields_of(Mad mad);

}  // namespace rocemu::wire
