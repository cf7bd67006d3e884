// One seed of the built-in switch under load: many QPs, short timeouts, slow turns and pauses, and no loss.
#include <deque>
#include <list>

#include "tests/simulator/seeded_random.hpp"
#include "tests/simulator/simulation.hpp"
#include "tests/support/host.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;

/// The daemon's switch, with rings like the daemon's: a frame holds one of its sender's buffers until it is
/// received.
class LosslessSwitch {
 public:
  LosslessSwitch(const fabric::SwitchPlan& plan, std::size_t buffers, bool has_rate)
      : forwarding_{plan, has_rate ? std::optional{fabric::SwitchSettings{.rate = 100e6}} : std::nullopt},
        ports_(plan.ports().size(), {.free_buffers = buffers}) {}

  fabric::SwitchPort& port(std::size_t station) { return forwarding_.port(station); }
  bool is_empty() const {
    return std::ranges::all_of(ports_, [](const Port& port) { return port.queue.empty(); });
  }

  void take_from(Host& host, std::size_t station, std::size_t most, Time now) {
    if (!host.wants_to_transmit()) return;
    for (const auto& frame : host.transmit(now, std::min(most, ports_.at(station).free_buffers))) {
      --ports_.at(station).free_buffers;
      const Bytes view = frame;
      forwarding_.forward(station, {&view, 1}, [&](const fabric::Switch::Delivery& delivery) {
        ports_.at(delivery.port).queue.emplace_back(frame, station);
      });
    }
  }

  void give_to(Host& host, std::size_t station, std::size_t most, Time now) {
    if (!host.pipeline().takes_frames(now)) return;
    std::vector<std::vector<std::byte>> frames;
    for (auto& queue = ports_.at(station).queue; !queue.empty() && frames.size() < most; queue.pop_front()) {
      ++ports_.at(queue.front().second).free_buffers;
      frames.push_back(std::move(queue.front().first));
    }
    if (!frames.empty()) host.receive(std::vector<Bytes>(frames.begin(), frames.end()), now);
  }

 private:
  struct Port {
    std::size_t free_buffers = 0;
    /// Each frame, with its sender.
    std::deque<std::pair<std::vector<std::byte>, std::size_t>> queue{};
  };

  fabric::Switch forwarding_;
  std::vector<Port> ports_;
};

/// Each device's steps come in any order and after any delay, as with `--threads` on a busy machine.
class LoadSimulation {
 public:
  LoadSimulation(std::uint64_t seed, transport::Recovery recovery) : rng_{seed} {
    std::vector<const device::Device*> devices;
    for (std::size_t station = 0; station < plan_.ports().size(); ++station) {
      Host& host = hosts_.emplace_back(Host::config_for(plan_, station), kMemorySize, &switch_.port(station));
      host.tune({.recovery = recovery});
      keys_.push_back(host.register_mr({0, kMemorySize}).key);
      idle_cqs_.push_back(host.create_cq(4 * kMostQps * kDepth));
      devices.push_back(&host.device);
    }
    for (Host& host : hosts_) host.device.set_neighbours(devices);
    stopped_until_.resize(hosts_.size());
  }

  void run(Totals& totals) {
    for (std::uint32_t left = rng_.percent(8) ? kMostQps : rng_.one_of({1U, 4U, 30U}); left > 0; --left)
      add_sender(draw_peer());
    run_until_done(/*is_busy=*/true, totals);

    // With the machine idle again, and messages that take no time on a slow link, nothing delays a timeout.
    longest_message_ = 8;
    const Time start = now_;
    const Time time_to_fail =
        add_sender(rng_.one_of({Peer::kGone, Peer::kNotReady, Peer::kInError})).time_to_fail;
    const Time end = run_until_done(/*is_busy=*/false, totals);
    insist(end - start <= time_to_fail + 2ms,
           "a QP with no peer fails at about the time that hardware would");
  }

 private:
  static constexpr std::uint32_t kMemorySize = 16 << 10;
  static constexpr std::uint32_t kMostQps = 300;
  static constexpr std::uint32_t kDepth = 2;

  /// A peer that leaves early is destroyed as soon as it has received its last message.
  enum class Peer : std::uint8_t { kHealthy, kLeavesEarly, kGone, kNotReady, kInError };

  struct Sender {
    std::size_t station = 0;
    Cq cq;
    Qp qp;
    Peer peer{};
    std::size_t peer_station = 0;
    std::optional<Qp> peer_qp;
    Time posted{};
    /// How long all its attempts take together.
    Time time_to_fail{};
    std::uint32_t outstanding = 0;

    bool is_answered() const { return peer <= Peer::kLeavesEarly; }
  };

  Peer draw_peer() {
    return rng_.percent(90) ? Peer::kHealthy
                            : rng_.one_of({Peer::kLeavesEarly, Peer::kGone, Peer::kNotReady, Peer::kInError});
  }

  const Sender& add_sender(Peer peer) {
    const auto draw_station = [&] { return rng_.between(0, static_cast<std::uint32_t>(hosts_.size()) - 1); };
    const std::size_t near = draw_station();
    const std::size_t far = rng_.percent(70) ? 0 : draw_station();
    const Cq cq = hosts_[near].create_cq(kDepth);
    const Qp qp = hosts_[near].create_qp(abi::QpType::kRc, cq, kDepth);
    const Qp other = hosts_[far].create_qp(abi::QpType::kRc, idle_cqs_[far], kDepth);
    abi::QpAttributes attributes{.state = abi::QpState::kReadyToSend,
                                 .access = Host::kAllAccess,
                                 .path = {.destination = plan_.ports()[far].ips.front().gid},
                                 .path_mtu = wire::kMinMtu,
                                 .remote_qpn = raw(other.qpn),
                                 .timeout = rng_.one_of<std::uint8_t>({1, 4, 8, 10, 14}),
                                 .retry_count = rng_.one_of<std::uint8_t>({0, 0, 1, 7}),
                                 .initiator_depth = kDepth,
                                 .responder_resources = kDepth};
    hosts_[near].bring_up(qp, attributes);
    attributes.path.destination = plan_.ports()[near].ips.front().gid;
    attributes.remote_qpn = raw(qp.qpn);
    if (peer == Peer::kNotReady) attributes.state = abi::QpState::kInit;
    hosts_[far].bring_up(other, attributes);
    if (peer == Peer::kInError) hosts_[far].move_to(other, abi::QpState::kError);

    Sender& sender =
        senders_.emplace_back(Sender{near, cq, qp, peer, far, other, now_,
                                     wire::ack_timeout(attributes.timeout) * (attributes.retry_count + 1)});
    for (; sender.outstanding < kDepth; ++sender.outstanding) post(sender, other);
    if (peer == Peer::kGone) destroy_peer(sender);
    return sender;
  }

  void post(const Sender& sender, const Qp& other) {
    using enum abi::SendOpcode;
    const abi::SendOpcode opcode =
        sender.peer == Peer::kLeavesEarly ? kSend : rng_.one_of({kRead, kRead, kWrite, kSend, kFetchAdd});
    const std::uint32_t length =
        opcode == kFetchAdd ? 8
                            : std::min(rng_.one_of({1U, 300U, 2000U, 2000U, kMemorySize}), longest_message_);
    const abi::Sge own{0, length, keys_[sender.station]};
    const abi::Sge target{0, kMemorySize, keys_[sender.peer_station]};
    if (opcode == kSend && sender.is_answered()) other.receives.post(0, {&target, 1});
    hosts_[sender.station].post_send(
        sender.qp, {.opcode = opcode, .flags = {abi::SendFlag::kSignalled}, .rkey = target.key},
        std::as_bytes(std::span{&own, 1}));
  }

  void destroy_peer(Sender& sender) {
    hosts_[sender.peer_station].context.serve(
        abi::Destroy{abi::ObjectKind::kQp, sender.peer_qp.value().handle});
    sender.peer_qp.reset();
  }

  /// Returns the time of the last completion.
  Time run_until_done(bool is_busy, Totals& totals) {
    Time end{};
    for (unsigned rounds = 0; !senders_.empty() || has_frames_in_flight(); ++rounds) {
      insist(rounds < 1'000'000, "every QP finishes or fails");
      for (std::size_t station = 0; station < hosts_.size(); ++station)
        is_busy ? take_busy_turn(station) : take_turn(station);
      if (!senders_.empty()) end = now_;
      std::erase_if(senders_, [&](Sender& sender) { return poll(sender, totals); });
      now_ = std::max(now_ + 1us, next_event());
    }
    return end;
  }

  bool has_frames_in_flight() const {
    return !switch_.is_empty() ||
           std::ranges::any_of(hosts_, [](const Host& host) { return host.device.port().held_frames() > 0; });
  }

  Time next_event() const {
    // An overdue QP waits for another device, and has no deadline. So the engine does not sleep on one.
    const auto has_work = [](const Host& host) {
      return host.wants_to_transmit() || host.device.has_overdue_qps();
    };
    if (!switch_.is_empty() || std::ranges::any_of(hosts_, has_work)) return now_;
    Time next = kNever;
    for (const Host& host : hosts_) next = std::min(next, host.next_deadline());
    return next == kNever ? now_ : next;
  }

  void take_turn(std::size_t station) {
    Host& host = hosts_[station];
    switch_.take_from(host, station, transport::kBurstSize, now_);
    switch_.give_to(host, station, transport::kBurstSize, now_);
    host.expire(now_);
  }

  void take_busy_turn(std::size_t station) {
    // The whole daemon is stopped, or this device's thread loses its core.
    if (rng_.percent(1)) now_ += 1ms * rng_.between(1, 700);
    if (rng_.percent(2)) stopped_until_[station] = now_ + (1us * rng_.between(100, 20'000));
    now_ += 1us * rng_.one_of({1U, 10U, 300U});
    if (now_ < stopped_until_[station]) return;
    Host& host = hosts_[station];
    if (rng_.percent(70)) switch_.take_from(host, station, rng_.between(1, transport::kBurstSize), now_);
    if (rng_.percent(70)) switch_.give_to(host, station, rng_.between(1, transport::kBurstSize), now_);
    if (rng_.percent(90)) host.expire(now_);
  }

  /// True once all its WQEs have completed.
  bool poll(Sender& sender, Totals& totals) {
    using transport::Counter;
    const auto counted = [&](std::size_t station, const Qp& qp, Counter counter) {
      return hosts_[station].device.find_qp(qp.qpn)->context().diagnostics.counters()[counter];
    };
    if (sender.peer == Peer::kLeavesEarly && sender.peer_qp &&
        counted(sender.peer_station, *sender.peer_qp, Counter::kCompletedReceives) == kDepth)
      destroy_peer(sender);
    while (const std::optional<abi::Cqe> completion = sender.cq.poll()) {
      const bool is_first = sender.outstanding-- == kDepth;
      if (sender.is_answered()) {
        insist(completion->status == abi::WcStatus::kSuccess &&
                   counted(sender.station, sender.qp, Counter::kAckTimeouts) == 0 &&
                   counted(sender.station, sender.qp, Counter::kLossProbes) == 0,
               "on the switch, a QP whose peer is healthy never times out");
      } else if (is_first) {
        insist(completion->status == abi::WcStatus::kRetryExceeded &&
                   now_ - sender.posted >= sender.time_to_fail,
               "a QP with no peer runs out of retries, and no sooner than on hardware");
      }
    }
    if (sender.outstanding > 0) return false;
    ++(sender.is_answered() ? totals.healthy_qps : totals.unanswered_qps);
    if (sender.is_answered() && now_ - sender.posted > kDepth * sender.time_to_fail) ++totals.long_waits;
    return true;
  }

  SeededRandom rng_;
  const fabric::SwitchPlan plan_{rng_.between(1, 4)};
  LosslessSwitch switch_{plan_, rng_.one_of({8U, 511U}), rng_.percent(25)};
  std::deque<Host> hosts_;
  // These are indexed by station.
  std::vector<std::uint32_t> keys_;
  std::vector<Cq> idle_cqs_;
  std::vector<Time> stopped_until_;
  std::list<Sender> senders_;
  std::uint32_t longest_message_ = kMemorySize;
  Time now_{};
};

}  // namespace

void simulate_load(std::uint64_t seed, transport::Recovery recovery, Totals& totals) {
  LoadSimulation{seed, recovery}.run(totals);
}

}  // namespace rocemu::test
