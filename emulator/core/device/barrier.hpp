// What lets devices run on threads of their own.
#pragma once

#include <memory>

namespace rocemu::device {

/// A device's turn touches only that device, except where it tells of a connection or examines a failure. It
/// passes this gate for those, and meanwhile no other device runs.
class Barrier {
 public:
  virtual ~Barrier() = default;
  /// These may nest.
  virtual void enter() = 0;
  virtual void leave() = 0;

  struct Leave {
    void operator()(Barrier* barrier) const { barrier->leave(); }
  };
  using Passage = std::unique_ptr<Barrier, Leave>;
};

}  // namespace rocemu::device
