// The daemon's capture, which can start and stop while it runs.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "emulator/capture/pcap/capture_writer.hpp"
#include "emulator/fabric/switch.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

class SimulatorPort;

/// Devices on several threads may record at once, but a capture starts and stops only while none of them
/// takes a turn. The destructor waits until every file is complete.
class LiveCapture : public fabric::Mirror {
 public:
  bool is_recording() const override { return writer_ != nullptr; }
  bool is_behind() const override { return is_recording() && writer_->is_behind(); }
  void record(Bytes frame) const override;
  /// Empty while nothing is being captured.
  const std::string& path() const { return path_; }
  /// If there is a simulator, frames get its time, so that they can be found in its waveforms.
  void follow(const SimulatorPort* simulator) { simulator_ = simulator; }

  /// Throws an `ErrnoError` if no capture can start now.
  void check_idle();
  /// Writes to `file`, which must be empty, or else creates the file at `path`. Throws if it cannot start.
  void start(const std::string& path, const os::UniqueFd* file = nullptr);
  /// Returns a socket that closes once the file is complete. Throws an `ErrnoError` if there is no capture.
  os::UniqueFd stop();

 private:
  std::string path_;
  const SimulatorPort* simulator_ = nullptr;
  /// Keeps the file's timestamps in order when several threads record.
  mutable std::mutex order_;
  std::unique_ptr<capture::CaptureWriter> writer_;
  /// Stopped captures, which may still be writing out their backlog.
  std::list<std::unique_ptr<capture::CaptureWriter>> stopped_;
};

}  // namespace rocemu::daemon
