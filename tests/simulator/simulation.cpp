#include "tests/simulator/simulation.hpp"

#include "tests/simulator/connection.hpp"
#include "tests/simulator/link.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;

/// Far more than recovery can need: hundreds of the longest ACK timeout.
constexpr Time kTimeToFinish = 10s;

class Simulation {
 public:
  Simulation(std::uint64_t seed, const transport::Tuning& tuning, CapturePoint& capture)
      : rng_{seed},
        link_{rng_, {0, 0, 1, 3, 8}, capture},
        count_{rng_.between(1, 3)},
        heal_at_{1us * rng_.between(100, 60'000)},
        break_memory_at_{rng_.percent(25) ? 1us * rng_.between(0, 400) : kNever},
        migrate_at_{rng_.percent(15) ? 1us * rng_.between(0, 600) : kNever} {
    // Each connection has room for both its ends on either host.
    const std::size_t memory_size = std::size_t{2} * count_ * Endpoint::kMemorySize;
    const auto vlan = rng_.percent(20) ? std::optional{wire::VlanTag{.id = 9}} : std::nullopt;
    for (std::size_t station = 0; station < 2; ++station) {
      Host& host = hosts_.emplace_back(station, memory_size, vlan, migrate_at_ != kNever ? 2 : 1);
      host.tune(tuning);
      fill_with_noise(host.memory.bytes);
      expected_memory_.push_back(host.memory.bytes);
    }
    for (std::uint64_t index = 0; index < count_; ++index) add_connection(index);
  }

  void run(Totals& totals) {
    while (!std::ranges::all_of(connections_, &Connection::is_finished) || link_.next_arrival() != kNever) {
      insist(now_ < heal_at_ + kTimeToFinish, "the work finishes once the link has healed");
      step();
    }
    for (Connection& connection : connections_) {
      ++totals.connections;
      totals.failed_connections += connection.has_failed() ? 1 : 0;
      connection.settle(expected_memory_);
    }
    for (std::size_t station = 0; station < hosts_.size(); ++station) {
      insist(hosts_[station].memory.bytes == expected_memory_[station],
             "memory ends up exactly as the model's");
      totals.counters += hosts_[station].device.counters();
    }
  }

  std::int64_t memory_accesses() const { return hosts_[0].memory.accesses + hosts_[1].memory.accesses; }

  bool has_same_outcome_as(const Simulation& other) const {
    return std::ranges::equal(hosts_, other.hosts_, [](const Host& one, const Host& twin) {
      return one.memory.bytes == twin.memory.bytes && one.device.counters() == twin.device.counters() &&
             one.last_failure == twin.last_failure && one.events.size() == twin.events.size();
    });
  }

 private:
  /// A block of prime length, repeated: far quicker than fresh noise, and misplaced data still shows.
  void fill_with_noise(MutableBytes memory) {
    std::vector<std::byte> block(65'521);
    rng_.fill(block);
    for (; !memory.empty(); memory = memory.subspan(std::min(block.size(), memory.size()))) {
      copy_bytes(Bytes{block}.first(std::min(block.size(), memory.size())), memory);
    }
  }

  void add_connection(std::uint64_t index) {
    using abi::QpType;
    const auto place = [&](std::size_t station, std::uint64_t end) {
      return Connection::Place{
          hosts_[station], station, {((2 * index) + end) * Endpoint::kMemorySize, Endpoint::kMemorySize}};
    };
    const QpType type = index > 0 && migrate_at_ == kNever && rng_.percent(50)
                            ? rng_.one_of({QpType::kUc, QpType::kUd})
                            : rng_.one_of({QpType::kRc, QpType::kRc, QpType::kRc, QpType::kXrcSend});
    connections_.emplace_back(type, place(0, 0), place(rng_.percent(15) ? 0 : 1, 1), rng_);
    if (migrate_at_ != kNever) connections_.back().arm_alternate_path();
  }

  void leave_first_path() {
    if (rng_.percent(50)) return connections_.front().ask_to_migrate();
    device::Device& device = hosts_.at(rng_.between(0, 1)).device;
    device.set_cut(device.port(), true);
  }

  void step() {
    if (now_ >= heal_at_) link_.heal();
    if (now_ >= break_memory_at_) {
      connections_.front().break_memory();
      break_memory_at_ = kNever;
    }
    if (now_ >= migrate_at_) {
      leave_first_path();
      migrate_at_ = kNever;
    }
    if (now_ >= next_action_) {
      // By now, the frames that were delayed before the link healed have arrived.
      for (Connection& connection : connections_) connection.act(now_ > heal_at_ + 10ms);
      next_action_ = now_ + (1us * rng_.one_of({1U, 10U, 100U, 1000U}));
    }
    for (std::size_t station = 0; station < hosts_.size(); ++station)
      link_.serve(hosts_[station], station, now_);
    for (Connection& connection : connections_) connection.poll();

    Time next = std::min(next_action_, link_.next_arrival());
    for (const Host& host : hosts_)
      next = std::min(next, host.wants_to_transmit() ? now_ : host.device.next_deadline());
    now_ = std::max(now_ + 1us, next);
  }

  SeededRandom rng_;
  Link link_;
  std::uint32_t count_;
  Time heal_at_;
  Time break_memory_at_;
  Time migrate_at_;
  Time now_{};
  Time next_action_{};
  std::deque<Host> hosts_;
  std::vector<std::vector<std::byte>> expected_memory_;
  std::deque<Connection> connections_;
};

}  // namespace

void simulate_traffic(std::uint64_t seed, transport::Recovery recovery, Totals& totals) {
  CapturePoint capture{seed};
  Simulation predicted{seed, {.recovery = recovery}, capture};
  predicted.run(totals);

  CapturePoint general_capture{seed};
  Simulation general{seed, {.recovery = recovery, .predicts = false}, general_capture};
  Totals ignored;
  general.run(ignored);
  insist(capture.has_same_frames_as(general_capture) && predicted.has_same_outcome_as(general),
         "the predicted path gives the frames, the memory and the counters that the general path gives");
  totals.saved_accesses += general.memory_accesses() - predicted.memory_accesses();

  capture.replay(fmt::format("traffic-{}", seed), totals);
}

}  // namespace rocemu::test
