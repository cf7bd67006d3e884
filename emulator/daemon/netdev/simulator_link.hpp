// A link whose frames and time come from a hardware simulator, in the framing of docs/reference/sim-port.md.
// It turns bytes into frames and back, and does no I/O itself.
#pragma once

#include <deque>
#include <utility>

#include "emulator/daemon/netdev/link.hpp"

namespace rocemu::netdev {

class SimulatorLink final : public Link {
 public:
  explicit SimulatorLink(const wire::MacAddress& mac);

  /// Takes the next bytes from the simulator. Throws with the cause if they break the framing.
  void feed(Bytes bytes);
  /// Throws if the simulator has stopped within a message.
  void check_end() const;
  /// The bytes for the simulator that the caller has not taken yet.
  Bytes output() const { return output_; }
  void take_output(std::size_t count);

  /// The time of the latest STEP.
  Time now() const { return now_; }
  /// The simulator waits for `end_step`.
  bool is_stepping() const { return is_stepping_; }
  /// Answers the STEP with the frames that it had room for, and the time at which the next step is wanted.
  void end_step(Time wake);
  /// Asks the bench to reset its design before the next step. Frames that still wait are dropped.
  void request_reset();

  std::span<const Bytes> receive() override;
  std::span<MutableBytes> transmit_buffers() override;
  void transmit(std::span<const MutableBytes> frames) override;
  LinkState state() override { return state_; }
  LinkLosses take_losses() override { return std::exchange(losses_, {}); }

 private:
  enum class MessageKind : std::uint16_t { kFrame = 1, kStep, kWake, kReset };
  using Frame = std::vector<std::byte>;

  void begin_step(Bytes body);
  void put(MessageKind kind, Bytes body);
  [[noreturn]] void refuse(std::string_view fault) const;

  LinkState state_;
  LinkLosses losses_;
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  std::uint64_t messages_ = 0;
  Time now_{};
  bool is_stepping_ = false;
  bool wants_reset_ = false;
  std::uint32_t room_ = 0;

  /// Frames arrive at the time of the STEP that follows them.
  std::vector<Frame> announced_;
  std::deque<Frame> arrived_;
  std::vector<Frame> in_use_;
  std::vector<Bytes> received_;
  std::vector<std::byte> storage_;
  std::vector<MutableBytes> buffers_;
  std::deque<Frame> departing_;
};

}  // namespace rocemu::netdev
