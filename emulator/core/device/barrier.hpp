// What lets devices run on threads of their own.
#pragma once

#include <memory>

namespace rocemu::device {

/// A device's turn touches only that device, except where it tells of a connection or examines a failure. It
/// passes this gate for those, and meanwhile no other device runs.
class Gate {
 public:
  virtual ~Gate() = default;
  /// These may nest.
  virtual void enter() = 0;
  virtual void leave() = 0;

  struct Leave {
    void operator()(Gate* gate) const { gate->leave(); }
  };
  using Passage = std::unique_ptr<Gate, Leave>;
};

}  // namespace rocemu::device
