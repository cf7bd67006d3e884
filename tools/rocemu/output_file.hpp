// A file for a report. It is created before the work starts, so that a bad path wastes none.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::command {

class OutputFile {
 public:
  /// The programs that `rocemu` starts do not inherit the file.
  explicit OutputFile(const std::string& path)
      : complaint_{"cannot write " + path},
        file_{os::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                          complaint_.c_str())} {}

  void write(std::string_view text) const {
    while (!text.empty())
      text.remove_prefix(static_cast<std::size_t>(
          os::checked(::write(file_.get(), text.data(), text.size()), complaint_.c_str())));
  }

 private:
  std::string complaint_;
  os::UniqueFd file_;
};

}  // namespace rocemu::command
