// One of the engine's QPs with no device and no client around it, driven a packet at a time.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/core/memory/zero_space.hpp"
#include "emulator/core/transport/queue_pair.hpp"

namespace rocemu::replay {

/// A PD with one key, which gives every right to every address, since a capture cannot show registrations.
class OpenPd {
 public:
  OpenPd(memory::KeyTable& keys, memory::AddressSpace& space);

  const memory::Pd& get() const { return *pd_; }
  std::uint32_t key() const { return registration_.key(); }

 private:
  std::shared_ptr<memory::Pd> pd_;
  memory::KeyTable::Entry registration_;
};

/// The few parts of a device that bare QPs need, and that all of them share.
struct BareDevice {
  /// `target` is what requests write and read. All other buffers hold zeros, and keep nothing.
  explicit BareDevice(memory::AddressSpace& target);
  BareDevice(const BareDevice&) = delete;
  BareDevice& operator=(const BareDevice&) = delete;

  memory::ZeroSpace scratch;
  memory::KeyTable keys;
  OpenPd target_pd;
  OpenPd scratch_pd;
  transport::LocalPort port;
  std::array<transport::LocalPort*, 1> ports{&port};
  abi::Limits limits;
  transport::ModerationTimers moderation_timers;
  transport::OverrunCqs overrun_cqs;
  std::vector<std::byte> frames;
};

class BareQp final : private transport::EventSink, private transport::FirstRequestSink {
 public:
  struct Start {
    wire::Psn psn;
    std::uint32_t mtu = 0;
    /// How many reads and atomics the QP remembers, to answer their duplicates.
    std::uint8_t responder_resources = 1;
  };

  BareQp(BareDevice& device, abi::QpType type, const OpenPd& pd);

  /// Takes the QP through a reset to RTS.
  void restart(const Start& start);
  /// Call this only when all earlier WQEs have completed.
  void post_send(abi::SendWqeHeader request, std::uint32_t length);
  /// A receive of any size is always posted.
  void receive(const wire::TransportHeaders& headers, Bytes payload, Time now);
  /// Transmits until the QP has nothing more to send. Any RNR delay is skipped first.
  void transmit(Time now, const std::function<void(const wire::Packet&)>& on_packet);
  /// The last CQE since the call before, if there was any.
  std::optional<abi::Cqe> take_completion();

  bool has_failed() const { return qp_.context().state.is_in_error(); }
  const std::string& failure() const { return qp_.context().diagnostics.failure().reason; }

 private:
  /// Room for a ring of one entry with one SGE.
  struct alignas(abi::kCacheLine) RingMemory
      : std::array<std::byte, sizeof(abi::RingHeader) + (3 * abi::kCacheLine)> {};

  void deliver(abi::Handle /*channel*/, abi::Event /*event*/) override {}
  void explain_failure(wire::Qpn /*qpn*/, std::string_view /*reason*/) override {}
  bool note_first_request(wire::Qpn /*qpn*/, const wire::IpAddress& /*peer*/,
                          wire::Qpn /*peer_qpn*/) override {
    return false;
  }

  template <typename Head>
  void post(const abi::Ring<Head>& ring, const Head& head, std::uint32_t length);

  std::array<RingMemory, 3> memory_{};
  BareDevice& device_;
  abi::SendRing sends_;
  abi::ReceiveRing receives_;
  abi::CqRing completions_;
  transport::CompletionQueue cq_;
  transport::ReceiveQueue receive_queue_;
  transport::QueuePair qp_;
};

}  // namespace rocemu::replay
