// Finds the functions and source lines of a call stack that a program has reported.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "emulator/os/json.hpp"

struct Dwfl;  // NOLINT(readability-identifier-naming): libdw's.

namespace rocemu::command {

class Symbols {
 public:
  /// `frames` is in the form of `ReportedStack::frames`. The result has one object for each function, inlined
  /// or not, from the innermost to `main`.
  Json resolve(std::string_view frames);

 private:
  using Session = std::unique_ptr<Dwfl, void (*)(Dwfl*)>;

  void add_frames(const std::string& path, std::uint64_t address, Json& frames);

  /// One for each file, so that its addresses stay as the file counts them.
  std::map<std::string, Session> files_;
};

/// As in "post_one at client.c:41", or "rping+0x2f1c" for a file without symbols.
std::string describe_frame(const Json& frame);
/// The innermost frame that is not in one of rdma-core's inline functions.
std::string describe_caller(const Json& frames);

}  // namespace rocemu::command
