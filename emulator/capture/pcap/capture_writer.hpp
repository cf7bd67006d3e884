// Writes frames to a pcap file without ever making the engine wait for the disk.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "emulator/capture/pcap/pcap_file.hpp"

namespace rocemu::capture {

class CaptureWriter {
 public:
  /// Called at most once, from the writing thread. Frames are discarded from then on.
  using OnFailure = std::function<void(const std::string& message)>;

  CaptureWriter(PcapFile file, OnFailure on_failure);
  CaptureWriter(const CaptureWriter&) = delete;
  CaptureWriter& operator=(const CaptureWriter&) = delete;
  /// Waits until everything is written.
  ~CaptureWriter() = default;

  /// The caller should hold frames back while this is true; that is what bounds the backlog.
  bool is_behind() const { return backlog_bytes_.load(std::memory_order_relaxed) >= kMaxBacklogBytes; }
  void record(Bytes frame, std::chrono::system_clock::time_point when);
  /// Stops taking frames. The writing thread calls `on_finished` once it has closed the file. Its argument
  /// says why the file is incomplete, or is empty.
  void finish(std::function<void(const std::string& failure)> on_finished);
  bool is_finished() const { return is_finished_; }

 private:
  static constexpr std::size_t kMaxBacklogBytes = std::size_t{8} << 20U;

  void write_until_stopped(const std::stop_token& stop);
  void write(Bytes records);

  OnFailure on_failure_;
  std::function<void(const std::string&)> on_finished_;
  std::atomic<bool> is_finished_ = false;
  std::string failure_;
  std::optional<PcapFile> file_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  /// The frames that wait to be written, each after a header with its time and size.
  std::vector<std::byte> backlog_;
  std::atomic<std::size_t> backlog_bytes_ = 0;
  std::jthread thread_;
};

}  // namespace rocemu::capture
