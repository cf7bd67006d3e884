// A network that drops, duplicates, reorders, delays and corrupts, until it heals.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "tests/simulator/capture_point.hpp"
#include "tests/support/host.hpp"

namespace rocemu::test {

/// It harms the same packet at most twice. Seven retries are then always enough, so a connection that
/// runs out of them has found a fault.
class Link {
 public:
  using Frame = std::vector<std::byte>;

  /// Draws each of its rates from these percentages.
  Link(Dice& dice, std::initializer_list<std::uint32_t> rates, CapturePoint& capture);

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

  Dice& dice_;
  CapturePoint& capture_;
  Percentages rates_;
  std::array<std::multimap<Time, Frame>, 4> in_flight_;
  /// By what a packet has in common with its repetitions.
  std::map<std::tuple<wire::Qpn, std::size_t, std::uint64_t>, unsigned> mishaps_;
};

}  // namespace rocemu::test
