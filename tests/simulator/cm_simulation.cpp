// The connection manager's part of a seed: calls between two hosts, over a link that never heals.
#include "tests/simulator/cm_attempt.hpp"
#include "tests/simulator/link.hpp"
#include "tests/simulator/simulation.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kMostCalls = 8;

class CallSimulation {
 public:
  CallSimulation(std::uint64_t seed, CapturePoint& capture)
      : dice_{seed}, link_{dice_, {0, 5, 15, 30}, capture} {
    for (std::size_t station = 0; station < 2; ++station) {
      CmUser& user = users_.emplace_back(hosts_.emplace_back(station, 2 * Call::kMessageSize * kMostCalls));
      for (const abi::PortSpace space : {abi::PortSpace::kTcp, abi::PortSpace::kUdp})
        user.listen(space, Call::kOfferedPort);
    }
    for (std::uint32_t left = dice_.between(1, kMostCalls); left > 0; --left) {
      const std::size_t client = dice_.between(0, 1);
      const std::size_t server = dice_.percent(15) ? client : 1 - client;
      calls_.emplace_back(static_cast<std::uint8_t>(calls_.size()), users_[client], users_[server], server,
                          dice_);
    }
  }

  void run(Totals& totals) {
    for (Time now{}; now != kNever; now = std::max(now + 1us, next_moment(now))) {
      insist(now < 1h, "the connection manager comes to rest");
      for (std::size_t station = 0; station < hosts_.size(); ++station) {
        link_.serve(hosts_[station], station, now);
        read_events(users_[station], now);
      }
      for (Call& call : calls_) call.act(now);
    }
    insist(std::ranges::all_of(calls_, &Call::is_finished), "nobody is left waiting");
    for (const CmUser& user : users_) {
      insist(user.host.device.port().cm().id_count() == 0 && user.service.id_count() == 2,
             "nothing is left but the listeners");
      totals.counters += user.host.device.counters();
      totals.lost_rtus += static_cast<std::uint64_t>(
          std::ranges::count(user.host.events, abi::EventType::kCommunicationEstablished, &abi::Event::type));
    }
    totals.calls += calls_.size();
  }

 private:
  void read_events(CmUser& user, Time now) {
    while (const std::optional<abi::CmEvent> event = user.channel.take_event()) {
      if (event->type == abi::CmEventType::kConnectRequest) {
        calls_.at(std::to_integer<std::size_t>(event->parameters.private_data[0])).on_request(*event, now);
      } else {
        insist(std::ranges::any_of(calls_, [&](Call& call) { return call.on_event(user, *event, now); }),
               "a destroyed id has no events");
      }
    }
  }

  Time next_moment(Time now) const {
    Time next = link_.next_arrival();
    for (const Call& call : calls_) next = std::min(next, call.next_action());
    for (const CmUser& user : users_) {
      const bool is_busy = user.host.wants_to_transmit() || user.channel.unread() > 0;
      next = std::min(next, is_busy ? now : user.host.device.next_deadline());
    }
    return next;
  }

  Dice dice_;
  Link link_;
  std::deque<Host> hosts_;
  std::deque<CmUser> users_;
  std::deque<Call> calls_;
};

}  // namespace

void simulate_calls(std::uint64_t seed, Totals& totals) {
  CapturePoint capture{seed};
  CallSimulation{seed, capture}.run(totals);
  capture.replay(fmt::format("calls-{}", seed), totals);
}

}  // namespace rocemu::test
