// Eight senders write into one port of a switch, in virtual time, with DCQCN and without.
#include <fmt/core.h>

#include <map>
#include <numeric>

#include "tests/support/host.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;
using transport::Counter;

constexpr std::size_t kSenders = 8;
constexpr double kLinkRate = 10e9;
constexpr std::size_t kQueueBytes = std::size_t{512} << 10U;
constexpr std::uint32_t kMtu = 1024;
constexpr std::uint32_t kMessageSize = 256 << 10;
constexpr std::uint32_t kDepth = 4;
constexpr Time kFlightTime = 2us;
constexpr Time kSettling = 50ms;
constexpr Time kMeasured = 200ms;

struct Figures {
  std::uint64_t lost = 0;
  /// Of the link's rate, in frames that were not sent in vain.
  double use = 0;
  double jain_index = 0;
};

/// Station 0 receives. Each host's own link has the same rate as that port.
class Incast {
 public:
  explicit Incast(bool uses_dcqcn) {
    for (std::size_t station = 0; station <= kSenders; ++station) {
      device::DeviceConfig config = Host::config_for(plan_, station);
      config.port.tuning = {.uses_dcqcn = uses_dcqcn, .dcqcn = {.line_rate = kLinkRate}};
      config.port.switch_queue = {.rate = kLinkRate, .queue_bytes = kQueueBytes};
      hosts_.emplace_back(std::move(config), kMessageSize);
      uplinks_.emplace_back(kLinkRate);
    }
    const Cq idle = hosts_.front().create_cq(1);
    rkey_ = hosts_.front().register_region({0, kMessageSize}).key;
    for (std::size_t station = 1; station <= kSenders; ++station) add_sender(station, idle);
  }

  Figures run() {
    run_until(kSettling);
    const std::uint64_t lost_before = lost();
    std::vector<double> shares = delivered_bits();
    run_until(kSettling + kMeasured);
    std::ranges::transform(delivered_bits(), shares, shares.begin(), std::minus{});
    const double sum = std::reduce(shares.begin(), shares.end());
    return {.lost = lost() - lost_before,
            .use = sum / (kLinkRate * std::chrono::duration<double>{kMeasured}.count()),
            .jain_index = sum * sum /
                          (kSenders * std::inner_product(shares.begin(), shares.end(), shares.begin(), 0.0))};
  }

 private:
  struct Sender {
    Host& host;
    Cq cq;
    Qp qp;
    abi::Segment buffer;
    /// They start one after another, so the first has the link to itself and must give way.
    Time start;
    std::uint32_t outstanding = 0;
  };

  void add_sender(std::size_t station, const Cq& idle) {
    Host& host = hosts_.at(station);
    const Cq cq = host.create_cq(kDepth);
    const Qp qp = host.create_qp(abi::QpType::kRc, cq, kDepth);
    const Qp target = hosts_.front().create_qp(abi::QpType::kRc, idle, 1);
    const auto connect = [&](Host& near, const Qp& own, std::size_t far, const Qp& other) {
      near.bring_up(own, {.state = abi::QpState::kReadyToSend,
                          .access = Host::kAllAccess,
                          .path = {.destination = plan_.stations()[far].ipv4.gid},
                          .path_mtu = kMtu,
                          .remote_qpn = raw(other.qpn),
                          .timeout = 10,
                          .retry_count = 7});
    };
    connect(host, qp, 0, target);
    connect(hosts_.front(), target, station, qp);
    senders_.push_back(
        {host, cq, qp, {0, kMessageSize, host.register_region({0, kMessageSize}).key}, 1ms * (station - 1)});
  }

  void run_until(Time end) {
    for (; now_ < end; now_ += 1us) {
      for (Sender& sender : senders_) keep_busy(sender);
      for (; !in_flight_.empty() && in_flight_.begin()->first <= now_; in_flight_.erase(in_flight_.begin())) {
        const Bytes frame = in_flight_.begin()->second;
        hosts_.at(plan_.egress_port(frame).value_or(0)).receive({&frame, 1}, now_);
      }
      for (std::size_t station = 0; station < hosts_.size(); ++station)
        serve(hosts_[station], uplinks_[station]);
    }
  }

  void keep_busy(Sender& sender) const {
    while (sender.cq.poll()) --sender.outstanding;
    for (; now_ >= sender.start && sender.outstanding < kDepth && sender.host.last_failure.empty();
         ++sender.outstanding) {
      sender.host.post_send(
          sender.qp, {.opcode = abi::SendOpcode::kWrite, .flags = {abi::SendFlag::kSignalled}, .rkey = rkey_},
          std::as_bytes(std::span{&sender.buffer, 1}));
    }
  }

  void serve(Host& host, faults::Bottleneck& uplink) {
    host.device.expire(now_);
    while (host.wants_to_transmit() && uplink.queued_bytes(now_) < 2 * std::size_t{kMtu}) {
      for (std::vector<std::byte>& frame : host.transmit(now_, 1)) {
        const Time arrival = uplink.enqueue(frame.size(), SIZE_MAX, now_).value_or(now_) + kFlightTime;
        in_flight_.emplace(arrival, std::move(frame));
      }
    }
  }

  std::uint64_t lost() const { return hosts_.front().device.counters()[Counter::kDropQueueFull]; }

  std::vector<double> delivered_bits() const {
    constexpr double kFrameBits = 8 * (kMtu + 58);
    std::vector<double> bits;
    for (const Sender& sender : senders_) {
      const std::optional<transport::RequesterView> view =
          sender.host.device.find_qp(sender.qp.qpn)->requester();
      bits.push_back(view ? kFrameBits * static_cast<double>(view->acknowledged_packets) : 0);
    }
    return bits;
  }

  const net::SwitchPlan plan_{kSenders + 1};
  std::deque<Host> hosts_;
  std::vector<faults::Bottleneck> uplinks_;
  std::vector<Sender> senders_;
  std::multimap<Time, std::vector<std::byte>> in_flight_;
  std::uint32_t rkey_ = 0;
  Time now_{};
};

int run() {
  const Figures with = Incast{true}.run();
  const Figures without = Incast{false}.run();
  fmt::print("with DCQCN: {} packets lost after settling, {:.1f}% of the link used, Jain index {:.4f}\n",
             with.lost, 100 * with.use, with.jain_index);
  fmt::print("without:    {} packets lost\n", without.lost);
  return with.lost == 0 && with.use >= 0.85 && with.jain_index >= 0.95 && without.lost > 0 ? 0 : 1;
}

}  // namespace

}  // namespace rocemu::test

int main() { return rocemu::test::run(); }  // NOLINT(bugprone-exception-escape)
