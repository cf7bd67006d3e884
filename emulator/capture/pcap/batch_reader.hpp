// Reads and dissects frames on a second thread, while the caller analyses the batch before. The two halves
// take about the same time.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <stop_token>
#include <thread>

#include "emulator/capture/pcap/capture_reader.hpp"
#include "emulator/capture/pcap/dissect.hpp"

namespace rocemu::capture {

class BatchReader {
 public:
  /// Datagrams to QP 0 and QP 1 always keep their payload.
  BatchReader(CaptureReader& reader, bool keeps_payload);

  /// The next batch, which stays valid until the next call. It is empty at the end, and must be the last call
  /// then.
  std::span<const Dissected> next();
  std::optional<double> fraction_read() const { return fraction_read_; }

 private:
  struct Batch {
    std::vector<Dissected> frames;
    std::vector<std::byte> payloads;
    std::optional<double> fraction_read;
    std::exception_ptr failure;
  };

  Batch& batch_at(std::uint64_t count) { return batches_.at(count % batches_.size()); }
  void fill_ahead(const std::stop_token& stop);
  void fill(Batch& batch) const;

  CaptureReader& reader_;
  bool keeps_payload_;
  /// With only two batches the threads take turns to sleep, and the kernel often leaves them on one core.
  std::array<Batch, 8> batches_;
  std::optional<double> fraction_read_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::uint64_t filled_ = 0;
  std::uint64_t taken_ = 0;
  /// Declared last, because its destructor waits for the thread, which uses the other members.
  std::jthread filler_;
};

}  // namespace rocemu::capture
