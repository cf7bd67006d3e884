// The connection manager's part of a seed: connection attempts between two hosts, over a link that never
// heals.
#include "tests/simulator/cm_attempt.hpp"
#include "tests/simulator/link.hpp"
#include "tests/simulator/simulation.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kMostAttempts = 8;

class CmSimulation {
 public:
  CmSimulation(std::uint64_t seed, transport::Recovery recovery, CapturePoint& capture)
      : rng_{seed}, link_{rng_, {0, 5, 15, 30}, capture} {
    for (std::size_t station = 0; station < 2; ++station) {
      CmUser& user =
          users_.emplace_back(hosts_.emplace_back(station, 2 * CmAttempt::kMessageSize * kMostAttempts));
      hosts_.back().tune({.recovery = recovery});
      for (const abi::PortSpace space : {abi::PortSpace::kTcp, abi::PortSpace::kUdp})
        user.listen(space, CmAttempt::kListeningPort);
    }
    for (std::uint32_t left = rng_.between(1, kMostAttempts); left > 0; --left) {
      const std::size_t client = rng_.between(0, 1);
      const std::size_t server = rng_.percent(15) ? client : 1 - client;
      attempts_.emplace_back(static_cast<std::uint8_t>(attempts_.size()), users_[client], users_[server],
                             server, rng_);
    }
  }

  void run(Totals& totals) {
    for (Time now{}; now != kNever; now = std::max(now + 1us, next_moment(now))) {
      insist(now < 1h, "the connection manager comes to rest");
      for (std::size_t station = 0; station < hosts_.size(); ++station) {
        link_.serve(hosts_[station], station, now);
        read_events(users_[station], now);
      }
      for (CmAttempt& attempt : attempts_) attempt.act(now);
    }
    insist(std::ranges::all_of(attempts_, &CmAttempt::is_finished), "nobody is left waiting");
    for (const CmUser& user : users_) {
      insist(user.host.device.port().cm().id_count() == 0 && user.service.id_count() == 2,
             "nothing is left but the listeners");
      totals.counters += user.host.device.counters();
      totals.lost_rtus += static_cast<std::uint64_t>(
          std::ranges::count(user.host.events, abi::EventType::kCommunicationEstablished, &abi::Event::type));
    }
    totals.cm_attempts += attempts_.size();
  }

 private:
  void read_events(CmUser& user, Time now) {
    while (const std::optional<abi::CmEvent> event = user.channel.take_event()) {
      if (event->type == abi::CmEventType::kConnectRequest) {
        attempts_.at(std::to_integer<std::size_t>(event->parameters.private_data[0])).on_request(*event, now);
      } else {
        insist(std::ranges::any_of(attempts_,
                                   [&](CmAttempt& attempt) { return attempt.on_event(user, *event, now); }),
               "a destroyed id has no events");
      }
    }
  }

  Time next_moment(Time now) const {
    Time next = link_.next_arrival();
    for (const CmAttempt& attempt : attempts_) next = std::min(next, attempt.next_action());
    for (const CmUser& user : users_) {
      const bool is_busy = user.host.wants_to_transmit() || user.channel.unread() > 0;
      next = std::min(next, is_busy ? now : user.host.device.next_deadline());
    }
    return next;
  }

  SeededRandom rng_;
  Link link_;
  std::deque<Host> hosts_;
  std::deque<CmUser> users_;
  std::deque<CmAttempt> attempts_;
};

}  // namespace

void simulate_cm(std::uint64_t seed, transport::Recovery recovery, Totals& totals) {
  CapturePoint capture{seed};
  CmSimulation{seed, recovery, capture}.run(totals);
  capture.replay(fmt::format("calls-{}", seed), totals);
}

}  // namespace rocemu::test
