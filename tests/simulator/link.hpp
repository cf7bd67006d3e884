// A network that drops, duplicates, reorders, delays and corrupts, until it heals.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "tests/simulator/capture_point.hpp"
#include "tests/support/host.hpp"

namespace rocemu::test {

/// The link impairs the same packet at most twice. Seven retries are then always enough, so a connection that
/// runs out of them has found a bug.
class Link {
 public:
  using Frame = std::vector<std::byte>;

  /// Draws each of its rates from these percentages.
  Link(SeededRandom& rng, std::initializer_list<std::uint32_t> rates, CapturePoint& capture);

  /// One turn for a host: it receives, its timers fire, and it transmits.
  void serve(Host& host, std::size_t station, Time now);
  Time next_arrival() const;

  void heal() { rates_ = {}; }

 private:
  struct Percentages {
    std::uint32_t drop = 0;
    std::uint32_t duplicate = 0;
    std::uint32_t reorder = 0;
    std::uint32_t delay = 0;
    std::uint32_t corrupt = 0;
  };

  void serve_port(Host& host, std::size_t station, std::uint8_t port, Time now);
  void send(Frame frame, Time now);
  /// Up to `limit` frames that have reached the station.
  std::vector<Frame> take_arrivals(std::size_t station, Time now, std::size_t limit);

  SeededRandom& rng_;
  CapturePoint& capture_;
  Percentages rates_;
  std::array<std::multimap<Time, Frame>, 4> in_flight_;
  /// How often each packet has been impaired, by what it has in common with its retransmissions.
  std::map<std::tuple<wire::Qpn, std::size_t, std::uint64_t>, unsigned> impairments_;
};

}  // namespace rocemu::test
