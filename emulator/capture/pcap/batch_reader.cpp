#include "emulator/capture/pcap/batch_reader.hpp"

#include <system_error>

#include "wire/mad.hpp"

namespace rocemu::capture {
namespace {

/// A batch is large enough that the cost of waking a thread does not matter.
constexpr std::size_t kFramesInBatch = 2048;
constexpr std::size_t kPayloadInBatch = std::size_t{1} << 20U;

}  // namespace

BatchReader::BatchReader(CaptureReader& reader, bool keeps_payload)
    : reader_{reader}, keeps_payload_{keeps_payload} {
  try {
    filler_ = std::jthread{[this](const std::stop_token& stop) { fill_ahead(stop); }};
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): `next` then does the work itself
  }
}

std::span<const Dissected> BatchReader::next() {
  std::unique_lock lock{mutex_};
  Batch& batch = batch_at(taken_++);
  if (filler_.joinable()) {
    changed_.notify_one();
    changed_.wait(lock, [this] { return filled_ >= taken_; });
    if (batch.failure) std::rethrow_exception(batch.failure);
  } else {
    fill(batch);
  }
  fraction_read_ = batch.fraction_read;
  return batch.frames;
}

void BatchReader::fill_ahead(const std::stop_token& stop) {
  // The caller still holds the last batch that it took.
  const auto has_room = [this] { return filled_ + 1 < taken_ + batches_.size(); };
  std::unique_lock lock{mutex_};
  while (changed_.wait(lock, stop, has_room) && !stop.stop_requested()) {
    Batch& batch = batch_at(filled_);
    lock.unlock();
    try {
      fill(batch);
    } catch (...) {
      batch.failure = std::current_exception();
    }
    lock.lock();
    ++filled_;
    changed_.notify_one();
    if (batch.frames.empty() || batch.failure) return;
  }
}

void BatchReader::fill(Batch& batch) const {
  batch.frames.clear();
  batch.payloads.clear();
  batch.payloads.reserve(kPayloadInBatch);
  while (batch.frames.size() < kFramesInBatch && batch.payloads.size() + wire::kMaxMtu <= kPayloadInBatch) {
    const Record* record = reader_.next();
    if (record == nullptr) break;
    Dissected& frame = batch.frames.emplace_back(*record);
    CapturedPacket& packet = frame.packet;
    const bool is_management = packet.opcode().service() == wire::Service::kUd &&
                               raw(packet.headers.bth.dest_qp) <= raw(wire::kManagementQp);
    if ((keeps_payload_ || is_management) && packet.payload.size() <= wire::kMaxMtu) {
      batch.payloads.insert(batch.payloads.end(), packet.payload.begin(), packet.payload.end());
      packet.payload = Bytes{batch.payloads}.last(packet.payload.size());
    } else {
      packet.payload = {};
    }
  }
  batch.fraction_read = reader_.fraction_read();
}

}  // namespace rocemu::capture
