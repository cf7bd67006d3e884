// Reads and dissects the next frames on a second thread, while the caller works on those before. Each half is
// about as much work as the other.
#pragma once

#include <future>

#include "emulator/capture/capture_reader.hpp"
#include "emulator/capture/dissect.hpp"

namespace rocemu::capture {

class BatchReader {
 public:
  /// Datagrams to QP 0 and QP 1 always keep their payload.
  BatchReader(CaptureReader& reader, bool keeps_payload);

  /// Empty at the end. They stay valid until the next call.
  std::span<const Dissected> next();
  std::optional<double> fraction_read() const { return batches_.at(current_).fraction_read; }

 private:
  struct Batch {
    std::vector<Dissected> frames;
    std::vector<std::byte> payloads;
    std::optional<double> fraction_read;
  };

  void start_filling();
  void fill(Batch& batch) const;

  CaptureReader& reader_;
  bool keeps_payload_;
  std::array<Batch, 2> batches_;
  std::size_t current_ = 0;
  /// Last, as its end waits for the thread.
  std::future<void> filling_;
};

}  // namespace rocemu::capture
