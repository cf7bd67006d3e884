// One QP on a real device, with the test as its peer: real frames in and out, in virtual time.
#pragma once

#include <initializer_list>

#include "tests/support/host.hpp"
#include "tests/support/test.hpp"

namespace rocemu::test {

using namespace std::chrono_literals;
using abi::EventType;
using abi::QpState;
using abi::QpType;
using abi::SendOpcode;
using abi::WcStatus;
using transport::Counter;
using wire::NakCode;
using wire::Syndrome;
using enum wire::Operation;

inline constexpr std::uint32_t kMtu = 256;
inline constexpr std::uint32_t kQkey = 0x1234'5678;
inline constexpr wire::Qpn kPeerQpn{0x77};
/// What the default exponent of 14 gives.
inline constexpr Time kAckTimeout{67'108'864};

struct Setup {
  QpType type = QpType::kRc;
  QpState state = QpState::kReadyToSend;
  /// The first PSN, in both directions.
  std::uint32_t psn = 100;
  abi::Flags<abi::Access> access = Host::kAllAccess;
  std::uint8_t timeout = 14;
  std::uint8_t retry_count = 7;
  std::uint8_t rnr_retry = 7;
  std::uint8_t min_rnr_timer = 12;
  std::uint8_t reads_and_atomics = 4;
  std::uint32_t cq_depth = 512;
  bool shared_receives = false;
  bool ipv6 = false;
  std::uint8_t ports = 1;
  std::optional<wire::VlanTag> vlan{};
  transport::Tuning tuning{};
};

/// A packet from the peer. Every byte of its payload is `payload_byte(psn)`.
struct Frame {
  wire::Operation operation{};
  std::uint32_t psn = 0;
  std::uint32_t length = 0;
  bool ack_request = true;
  bool solicited = false;
  wire::Reth reth{};
  wire::AtomicEth atomic{};
  Syndrome syndrome{};
  std::uint64_t original = 0;
  std::uint32_t immediate = 0;
  std::uint32_t qkey = kQkey;
  std::uint16_t pkey = wire::kDefaultPkey;
  wire::Feth feth{};
  std::uint32_t invalidated_key = 0;
  bool migrated = false;
  bool is_marked = false;
  /// The packet comes from the peer's port with that number.
  std::uint8_t port = abi::kFirstPort;
  /// By default, that of the script's SRQ.
  std::optional<std::uint32_t> xrc_srq{};
  /// By default, that of the QP.
  std::optional<wire::Service> service{};
};

constexpr std::byte payload_byte(std::uint32_t psn) { return static_cast<std::byte>((psn % 255) + 1); }

/// A send work request for one range of the script's memory.
struct SendWr {
  SendOpcode opcode = SendOpcode::kSend;
  std::uint32_t length = 0;
  std::uint64_t address = 0;
  abi::Flags<abi::SendFlag> flags{abi::SendFlag::kSignalled};
  std::optional<std::uint32_t> lkey{};
  std::uint32_t qkey = kQkey;
};

/// A packet from the QP.
struct Sent : wire::TransportHeaders {
  wire::Route route;
  std::vector<std::byte> payload;
};

class Script {
 public:
  static constexpr std::size_t kMemorySize = 1 << 17;
  // What every posted work request has.
  static constexpr std::uint64_t kRemoteAddress = 0x7000'0000;
  static constexpr std::uint32_t kRemoteKey = 0xABCD'EF01;
  static constexpr std::uint32_t kImmediate = 0x1122'3344;
  static constexpr std::uint64_t kCompareOrAdd = 5;
  static constexpr std::uint64_t kSwap = 9;

  explicit Script(const Setup& options = {});

  abi::QpAttributes attributes() const;
  /// Returns the WQE's tag.
  std::uint32_t post(const SendWr& wr);
  /// Posts a signalled request with no SGEs.
  std::uint32_t post_request(abi::SendWqeHeader request);
  void post_receive(std::uint32_t tag, Range buffer, std::optional<std::uint32_t> lkey = {});

  wire::Route peer_route(std::uint8_t port = abi::kFirstPort) const;
  wire::TransportHeaders headers_of(const Frame& frame) const;
  std::vector<std::byte> build(const Frame& frame) const;
  void inject_bytes(Bytes frame) { host.receive({&frame, 1}, now_); }
  void inject(const Frame& frame) { host.receive(std::array{Bytes{build(frame)}}, now_, frame.port); }
  void inject_burst(std::initializer_list<Frame> frames);
  void inject_ack(std::uint32_t psn, Syndrome syndrome = {}) {
    inject({.operation = kAcknowledge, .psn = psn, .syndrome = syndrome});
  }
  void advance(Time duration);

  Sent expect(wire::Operation operation, std::uint32_t psn);
  /// The packets from `first` up to and including `last`, whatever they are.
  void expect_psns(std::uint32_t first, std::uint32_t last);
  void expect_ack(std::uint32_t psn, std::uint32_t msn);
  void expect_nak(std::uint32_t psn, Syndrome syndrome);
  void expect_nak(std::uint32_t psn, NakCode code) { expect_nak(psn, Syndrome::nak(code)); }
  void expect_silence(Time duration = {});
  /// The frames that the device has ready, whatever is in them.
  std::vector<std::vector<std::byte>> drain();
  abi::Cqe expect_completion(std::uint32_t tag, WcStatus status = WcStatus::kSuccess);
  void expect_no_completion();
  /// Exactly these events must have been raised since the last call.
  void expect_events(std::initializer_list<EventType> types);
  void expect_state(QpState state) const { REQUIRE(host.state_of(qp) == state); }

  std::uint64_t count(Counter counter) const { return host.device.counters()[counter]; }
  bool holds(Range range, std::byte value);
  bool memory_is_untouched() const { return host.memory.writes.empty(); }
  std::uint64_t word(std::uint64_t address);
  void set_word(std::uint64_t address, std::uint64_t value);
  void deregister() { host.context.serve(abi::Destroy{abi::ObjectKind::kMr, mr.handle}); }
  /// A RETH for a range of the script's own MR.
  wire::Reth reth(std::uint64_t address, std::uint32_t length) const { return {address, mr.key, length}; }

  Setup setup;
  Host host;
  /// All of the memory, with every right.
  abi::RegisterMr::Reply mr;
  Cq cq;
  std::optional<ReceiveQueue> srq;
  Qp qp;

 private:
  std::optional<Sent> next_sent();

  Time now_{};
  std::deque<std::vector<std::byte>> outbox_;
};

}  // namespace rocemu::test
