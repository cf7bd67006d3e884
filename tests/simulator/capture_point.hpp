// A capture of the simulated link, taken somewhere along it, and its replay.
#pragma once

#include "tests/simulator/seeded_random.hpp"
#include "tests/simulator/simulation.hpp"
#include "tests/support/recording.hpp"

namespace rocemu::test {

class CapturePoint {
 public:
  /// The capture has its own random numbers, so that the traffic is the same with it and without.
  explicit CapturePoint(std::uint64_t seed);

  /// A frame to `station`, before the link has done anything to it and after.
  void note_departure(Bytes frame, std::size_t station, Time now) {
    note(frame, sees_departures_.at(station % 2), now);
  }
  void note_arrival(Bytes frame, std::size_t station, Time now) {
    note(frame, !sees_departures_.at(station % 2), now);
  }

  bool has_same_frames_as(const CapturePoint& other) const;
  /// Both ends are right, so replay may blame neither, however poor the capture is.
  void replay(std::string_view name, Totals& totals);

 private:
  void note(Bytes frame, bool is_seen, Time now);
  /// The capture may also end early, be cut short or have each frame twice.
  Recording spoiled(std::uint32_t first, std::uint32_t missed_percent);

  SeededRandom rng_;
  std::array<bool, 2> sees_departures_;
  Recording recording_;
};

}  // namespace rocemu::test
