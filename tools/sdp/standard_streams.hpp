// Standard input and output, used so that a stalled reader holds up only its own direction.
#pragma once

#include <optional>

#include "wire/bytes.hpp"

namespace rocemu::clients::sdp {

/// Throws `UsageError` if either is closed. Call it before anything can take their numbers.
void check_standard_streams();

class StandardStreams {
 public:
  /// Makes the output non-blocking. Other processes may share that flag, so it is restored at the end.
  StandardStreams();
  StandardStreams(const StandardStreams&) = delete;
  StandardStreams& operator=(const StandardStreams&) = delete;
  ~StandardStreams() { restore_flags(); }

  /// Call it only when the input is readable. Returns the count, or nothing at the end of the input.
  static std::optional<std::size_t> read(MutableBytes into);
  /// Returns how many bytes the output has taken, which may be none.
  static std::size_t write(Bytes bytes);
  /// Shows the output's reader the end of the stream, while the input may go on.
  void close_output();

 private:
  void restore_flags();

  /// The output's flags as they were, until they have been restored.
  std::optional<int> flags_;
};

}  // namespace rocemu::clients::sdp
