// A place in the program, as the call stack that leads from it into this library.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "emulator/abi/run.hpp"

namespace rocemu::client {

/// There is one for each stack that has been seen, and it lasts as long as the process.
class CallSite {
 public:
  /// The caller must not hold `process_mutex`.
  static CallSite& here();

  /// The same on every run of the same programs, wherever their files are loaded.
  std::uint64_t id() const { return id_; }
  /// In the form of `ReportedStack::frames`. `rocemu run` finds the names, so that no program has to load a
  /// library for that.
  const std::string& frames() const { return frames_; }
  /// True if librdmacm has made the call on the program's behalf.
  bool is_inside_librdmacm() const { return is_inside_librdmacm_; }

  /// True only for the first finding of that kind here.
  bool is_first(abi::Check check) { return claim(static_cast<std::uint64_t>(check)); }
  bool is_first(abi::ReportToRun::Topic topic) {
    return claim(std::uint64_t{1} << (32U + static_cast<unsigned>(topic)));
  }

 private:
  bool claim(std::uint64_t bit) { return (reported_.fetch_or(bit) & bit) == 0; }
  void add_frame(std::uintptr_t address);

  std::uint64_t id_ = 0;
  std::string frames_;
  bool is_inside_librdmacm_ = false;
  std::atomic<std::uint64_t> reported_ = 0;
};

}  // namespace rocemu::client
