// Senders write into one port of a switch, in virtual time, with DCQCN and without.
#include <fmt/core.h>

#include <map>
#include <numeric>

#include "tests/support/host.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;
using transport::Counter;

constexpr std::size_t kQueueBytes = std::size_t{512} << 10U;
constexpr std::uint32_t kMessageSize = 256 << 10;
constexpr std::uint32_t kDepth = 4;
constexpr Time kFlightTime = 2us;

struct Scene {
  std::size_t hosts = 8;
  std::size_t qps_of_each = 1;
  double link_rate = 10e9;
  std::uint32_t mtu = 1024;
  std::uint8_t timeout = 10;
  Time step = 1us;
  Time settling = 50ms;
  Time measured = 200ms;
};

struct Figures {
  std::uint64_t lost = 0;
  /// The share of the link's rate that carried frames which were not sent in vain.
  double use = 0;
  double jain_index = 0;
  /// The slowest QP's rate, as a fraction of a fair share.
  double least_share = 0;
  std::uint64_t failed_qps = 0;
};

/// Station 0 receives. Each host's own link has the same rate as that port.
class Incast {
 public:
  Incast(const Scene& scene, bool uses_dcqcn) : scene_{scene} {
    for (std::size_t station = 0; station <= scene_.hosts; ++station) {
      device::DeviceConfig config = Host::config_for(plan_, station);
      config.port.tuning = {.uses_dcqcn = uses_dcqcn};
      config.port.tuning.fit_to_line(scene_.link_rate);
      hosts_.emplace_back(std::move(config), kMessageSize, &switch_.port(station));
      uplinks_.emplace_back(scene_.link_rate);
    }
    const Cq idle = hosts_.front().create_cq(1);
    rkey_ = hosts_.front().register_mr({0, kMessageSize}).key;
    for (std::size_t station = 1; station <= scene_.hosts; ++station) {
      for (std::size_t count = 0; count < scene_.qps_of_each; ++count) add_sender(station, idle);
    }
  }

  Figures run() {
    run_until(scene_.settling);
    const std::uint64_t lost_before = lost();
    std::vector<double> shares = delivered_bits();
    run_until(scene_.settling + scene_.measured);
    std::ranges::transform(delivered_bits(), shares, shares.begin(), std::minus{});
    const double sum = std::reduce(shares.begin(), shares.end());
    return {.lost = lost() - lost_before,
            .use = sum / (scene_.link_rate * std::chrono::duration<double>{scene_.measured}.count()),
            .jain_index = sum * sum /
                          (static_cast<double>(shares.size()) *
                           std::inner_product(shares.begin(), shares.end(), shares.begin(), 0.0)),
            .least_share = std::ranges::min(shares) * static_cast<double>(shares.size()) / sum,
            .failed_qps = failed_qps()};
  }

 private:
  struct Sender {
    Host& host;
    Cq cq;
    Qp qp;
    abi::Sge buffer;
    /// The senders start one after another, so the first has the link to itself and must give way.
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
                          .path = {.destination = plan_.ports()[far].ips.front().gid},
                          .path_mtu = scene_.mtu,
                          .remote_qpn = raw(other.qpn),
                          .timeout = scene_.timeout,
                          .retry_count = 7});
    };
    connect(host, qp, 0, target);
    connect(hosts_.front(), target, station, qp);
    senders_.push_back(
        {host, cq, qp, {0, kMessageSize, host.register_mr({0, kMessageSize}).key}, 1ms * (station - 1)});
  }

  void run_until(Time end) {
    for (; now_ < end; now_ += scene_.step) {
      for (Sender& sender : senders_) keep_busy(sender);
      for (; !in_flight_.empty() && in_flight_.begin()->first <= now_; in_flight_.erase(in_flight_.begin())) {
        const Bytes frame = in_flight_.begin()->second;
        switch_.forward(0, {&frame, 1}, [&](const fabric::Switch::Delivery& delivery) {
          hosts_.at(delivery.port).receive({&frame, 1}, now_);
        });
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

  void serve(Host& host, fabric::Bottleneck& uplink) {
    host.expire(now_);
    while (host.wants_to_transmit() && uplink.queued_bytes(now_) < 2 * std::size_t{scene_.mtu}) {
      for (std::vector<std::byte>& frame : host.transmit(now_, 1)) {
        const Time arrival = uplink.enqueue(frame.size(), SIZE_MAX, now_).value_or(now_) + kFlightTime;
        in_flight_.emplace(arrival, std::move(frame));
      }
    }
  }

  std::uint64_t lost() const { return hosts_.front().device.counters()[Counter::kDropQueueFull]; }

  std::uint64_t failed_qps() const {
    std::uint64_t failed = 0;
    for (const Host& host : hosts_) failed += host.device.counters()[Counter::kQpFailures];
    return failed;
  }

  std::vector<double> delivered_bits() const {
    const double frame_bits = 8 * (scene_.mtu + 58);
    std::vector<double> bits;
    for (const Sender& sender : senders_) {
      const std::optional<transport::RequesterView> view =
          sender.host.device.find_qp(sender.qp.qpn)->requester();
      bits.push_back(view ? frame_bits * static_cast<double>(view->acknowledged_packets) : 0);
    }
    return bits;
  }

  const Scene scene_;
  const fabric::SwitchPlan plan_{scene_.hosts + 1};
  fabric::Switch switch_{plan_, fabric::SwitchSettings{.rate = scene_.link_rate, .queue_bytes = kQueueBytes}};
  std::deque<Host> hosts_;
  std::vector<fabric::Bottleneck> uplinks_;
  std::vector<Sender> senders_;
  std::multimap<Time, std::vector<std::byte>> in_flight_;
  std::uint32_t rkey_ = 0;
  Time now_{};
};

bool eight_senders_share_the_link() {
  const Figures with = Incast{{}, true}.run();
  const Figures without = Incast{{}, false}.run();
  fmt::print("with DCQCN: {} packets lost after settling, {:.1f}% of the link used, Jain index {:.4f}\n",
             with.lost, 100 * with.use, with.jain_index);
  fmt::print("without:    {} packets lost\n", without.lost);
  return with.lost == 0 && with.use >= 0.85 && with.jain_index >= 0.95 && without.lost > 0;
}

bool no_qp_starves(std::size_t hosts, std::size_t qps_of_each) {
  const Scene scene{.hosts = hosts,
                    .qps_of_each = qps_of_each,
                    .link_rate = 1e9,
                    .mtu = 4096,
                    .timeout = 14,
                    .step = 30us,
                    .settling = 1s,
                    .measured = 2s};
  const Figures with = Incast{scene, true}.run();
  fmt::print(
      "{} hosts of {} QPs at 1 Gb/s: {} failed, {} packets lost after settling, {:.1f}% of the link used, "
      "and the slowest has {:.2f} of a fair share\n",
      hosts, qps_of_each, with.failed_qps, with.lost, 100 * with.use, with.least_share);
  return with.failed_qps == 0 && with.use >= 0.85 && with.least_share >= 0.1;
}

int run() {
  const std::array results{eight_senders_share_the_link(), no_qp_starves(1, 256), no_qp_starves(4, 64),
                           no_qp_starves(4, 256)};
  return std::ranges::find(results, false) == results.end() ? 0 : 1;
}

}  // namespace

}  // namespace rocemu::test

int main() { return rocemu::test::run(); }  // NOLINT(bugprone-exception-escape)
