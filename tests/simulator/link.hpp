// A network that drops, duplicates, reorders, delays and corrupts, until it heals.
#pragma once

#include <map>
#include <vector>

#include "emulator/transport/time.hpp"
#include "tests/simulator/dice.hpp"
#include "wire/psn.hpp"

namespace rocemu::test {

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
  /// How many frames for this QP met with any of the five.
  unsigned mishaps(wire::Qpn qpn) const;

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
  std::map<wire::Qpn, unsigned> mishaps_;
};

}  // namespace rocemu::test
