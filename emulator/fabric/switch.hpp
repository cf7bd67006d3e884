// The built-in switch: it decides where each frame goes, queues it there, and marks it under congestion.
#pragma once

#include <algorithm>
#include <atomic>
#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <random>
#include <span>
#include <utility>

#include "emulator/fabric/bottleneck.hpp"
#include "emulator/fabric/held_frames.hpp"
#include "emulator/fabric/switch_plan.hpp"
#include "wire/address.hpp"
#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::fabric {

/// The settings of a switch that has a rate. Each port has a queue of its own with these settings.
struct SwitchSettings {
  /// In bit/s.
  double rate = 0;
  /// Without a size, the switch pushes back and loses nothing.
  std::optional<std::size_t> queue_bytes{};
  /// The share of packets that are marked rises from zero to `most_marked` as the queue grows from the first
  /// depth to the second. Beyond the second, all are marked.
  std::size_t marks_from = 20'000;
  std::size_t marks_all_from = 200'000;
  double most_marked = 0.05;
};

/// Port mirroring: gets every frame that enters the switch, once, with the ECN mark that the switch gives it.
/// Several threads may call it at the same time.
class Mirror {
 public:
  virtual ~Mirror() = default;

  virtual bool is_recording() const = 0;
  /// While the mirror is behind, the switch takes no new frames, so that the mirror misses none.
  virtual bool is_behind() const = 0;
  virtual void record(Bytes frame) const = 0;
};

/// The queue towards one port of a switch that has a rate. Only the thread of the port's device may use it.
class EgressQueue {
 public:
  enum class Admission : std::uint8_t { kQueued, kMarked, kDropped };

  EgressQueue(const SwitchPlan& plan, const SwitchSettings& settings, const Mirror* mirror)
      : plan_{plan}, settings_{settings}, mirror_{mirror}, link_{settings.rate} {}

  double rate() const { return settings_.rate; }
  bool is_lossless() const { return !settings_.queue_bytes; }
  /// While this is true, frames for the port stay in their senders' buffers.
  bool pushes_back(Time now) const;

  Admission enqueue(Bytes frame, Time now);
  FrameCopy dequeue();
  std::size_t size() const { return frames_.size(); }
  Time next_due() const { return frames_.empty() ? kNever : frames_.front().first; }
  Time last_due() const { return frames_.empty() ? Time{} : frames_.back().first; }

 private:
  bool should_mark(Bytes frame, std::size_t depth);
  void mirror(Bytes frame) const;

  const SwitchPlan& plan_;
  SwitchSettings settings_;
  const Mirror* mirror_;
  Bottleneck link_;
  /// Each frame, with the time at which it reaches the device.
  std::deque<std::pair<Time, FrameCopy>> frames_;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): runs are to repeat.
  std::minstd_rand random_{1};
};

/// The switch's end of the link to one device port.
class SwitchPort {
 public:
  SwitchPort(const SwitchPlan& plan, const std::optional<SwitchSettings>& settings, const Mirror* mirror)
      : mirror_{mirror} {
    if (settings) queue_.emplace(plan, *settings, mirror);
  }

  /// Null if the switch has no rate.
  EgressQueue* queue() { return queue_ ? &*queue_ : nullptr; }
  /// True while the whole switch takes no frames. The devices' clock must stand still meanwhile, or they
  /// would take the wait for a loss.
  bool is_stalled() const { return mirror_ != nullptr && mirror_->is_behind(); }
  /// How many frames have been forwarded to this port so far. Any thread may ask.
  std::uint64_t frames_forwarded() const { return forwarded_; }
  /// A promiscuous port also gets the frames for addresses that no port has. No thread may forward meanwhile.
  void set_promiscuous(bool is_on) { is_promiscuous_ = is_on; }
  /// How many of this port's own frames have gone to no port since the last call.
  std::uint64_t take_undelivered() { return std::exchange(undelivered_, 0); }

 private:
  friend class Switch;

  const Mirror* mirror_;
  std::optional<EgressQueue> queue_;
  std::atomic<std::uint64_t> forwarded_ = 0;
  std::uint64_t undelivered_ = 0;
  bool is_promiscuous_ = false;
};

/// The switch owns no buffers. Its caller carries each frame to the port that `forward` names, where a
/// `PortPipeline` passes it through that port's queue. Without a rate there is no queue and no copy.
class Switch {
 public:
  /// Consecutive frames of one burst that go to one port.
  struct Delivery {
    /// No port takes the frames, and the caller frees them.
    static constexpr std::size_t kNowhere = SIZE_MAX;

    std::size_t port = 0;
    std::size_t first = 0;
    std::size_t count = 0;
    /// False if these frames will be delivered to another port as well.
    bool is_last = true;
  };

  /// The plan and the mirror, if there is one, must outlive the switch.
  Switch(const SwitchPlan& plan, const std::optional<SwitchSettings>& settings,
         const Mirror* mirror = nullptr);

  const SwitchPlan& plan() const { return plan_; }
  SwitchPort& port(std::size_t index) { return ports_.at(index); }
  /// Makes a port, or empties an old one, for a new device. No thread may forward meanwhile.
  SwitchPort& renew_port(std::size_t index);

  /// Calls `deliver` with each `Delivery` of a burst from the port `ingress`. Every frame must have an
  /// Ethernet header. The threads of several ports may forward at the same time.
  template <typename Deliver>
  void forward(std::size_t ingress, std::span<const Bytes> frames, Deliver deliver) {
    if (mirror_ != nullptr && mirror_->is_recording()) mirror_unqueued(frames);
    for (std::size_t first = 0, count = 0; first < frames.size(); first += count) {
      count = count_with_same_destination(frames.subspan(first));
      const PortList ports = egress_ports(ingress, frames[first]);
      for (const std::size_t port : ports) {
        // Counting comes first, so that the count never falls short of a frame's place in the port's ring.
        ports_[port].forwarded_ += count;
        deliver(Delivery{.port = port, .first = first, .count = count, .is_last = port == ports.back()});
      }
      if (!ports.empty()) continue;
      ports_[ingress].undelivered_ += count;
      deliver(Delivery{.port = Delivery::kNowhere, .first = first, .count = count});
    }
  }

 private:
  using PortList = boost::container::small_vector<std::size_t, 8>;

  static std::size_t count_with_same_destination(std::span<const Bytes> frames) {
    const auto goes_elsewhere = [&](Bytes frame) {
      return std::memcmp(frame.data(), frames.front().data(), wire::MacAddress::kSize) != 0;
    };
    return static_cast<std::size_t>(std::ranges::find_if(frames, goes_elsewhere) - frames.begin());
  }
  PortList egress_ports(std::size_t ingress, Bytes frame) const;
  void mirror_unqueued(std::span<const Bytes> frames) const;

  const SwitchPlan& plan_;
  const Mirror* mirror_;
  std::optional<SwitchSettings> settings_;
  std::deque<SwitchPort> ports_;
};

}  // namespace rocemu::fabric
