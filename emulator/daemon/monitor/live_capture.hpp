// The daemon's capture, which can start and stop while it runs.
#pragma once

#include <list>
#include <memory>

#include "emulator/capture/pcap/capture_writer.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// Its end waits until every file is whole.
class LiveCapture {
 public:
  /// Null while nothing is being captured.
  capture::CaptureWriter* writer() const { return writer_.get(); }
  /// Empty likewise.
  const std::string& path() const { return path_; }

  /// Throws a refusal if no capture can start now.
  void check_idle();
  /// With no descriptor it creates the file, and one that it is given must be empty. Throws if it cannot
  /// start.
  void start(const std::string& path, const os::UniqueFd* file = nullptr);
  /// Returns a socket that ends once the file is whole. Throws a refusal if nothing is being captured.
  os::UniqueFd stop();

 private:
  std::string path_;
  std::unique_ptr<capture::CaptureWriter> writer_;
  /// Those that are still writing out their backlog, or were when they were last looked at.
  std::list<std::unique_ptr<capture::CaptureWriter>> stopped_;
};

}  // namespace rocemu::daemon
