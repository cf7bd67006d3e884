// A network that drops, duplicates, reorders, delays and corrupts, until it heals.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "emulator/transport/time.hpp"
#include "tests/simulator/dice.hpp"
#include "wire/psn.hpp"

namespace rocemu::test {

/// It harms the same packet at most twice. Seven retries are then always enough, so a connection that
/// runs out of them has found a fault.
class Link {
 public:
  using Frame = std::vector<std::byte>;

  /// Draws its rates. Some links are clean from the start.
  explicit Link(Dice& dice);

  void send(Frame frame, Time now);
  /// Up to `limit` frames that have reached the station.
  std::vector<Frame> take_arrivals(std::size_t station, Time now, std::size_t limit);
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

  Dice& dice_;
  Percentages rates_;
  std::array<std::multimap<Time, Frame>, 2> in_flight_;
  /// By destination QP, whether it is a response, and PSN.
  std::map<std::tuple<wire::Qpn, bool, std::uint32_t>, unsigned> mishaps_;
};

}  // namespace rocemu::test
