// A report that is written piece by piece. It can be larger than any socket buffer, so it travels as a file.
#pragma once

#include <string_view>

#include "emulator/daemon/monitor/json.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// The file holds one JSON object. A failed write throws `std::system_error`.
class JsonFile {
 public:
  JsonFile();

  /// Adds the fields of `object` to the object that is open.
  void add_fields(const Json& object);
  /// Opens an array as the next field.
  void open_array(std::string_view name);
  // These add to the array that is open.
  void add_element(const Json& value) { add_text(to_text(value)); }
  void add_text(std::string_view json);
  void open_object();
  /// Closes what was opened last.
  void close();

  /// Closes every open array and object, and returns the finished file.
  const os::UniqueFd& finish();

 private:
  void open(std::string_view text, char closer);
  void flush();

  os::UniqueFd file_;
  std::string unwritten_ = "{";
  std::string closers_ = "}";
  bool needs_comma_ = false;
};

}  // namespace rocemu::daemon
