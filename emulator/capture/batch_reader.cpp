#include "emulator/capture/batch_reader.hpp"

#include "wire/mad.hpp"

namespace rocemu::capture {
namespace {

/// Enough work for the start of a thread not to count.
constexpr std::size_t kFramesInBatch = 8192;
constexpr std::size_t kPayloadInBatch = std::size_t{4} << 20U;

}  // namespace

BatchReader::BatchReader(CaptureReader& reader, bool keeps_payload)
    : reader_{reader}, keeps_payload_{keeps_payload} {
  start_filling();
}

void BatchReader::start_filling() {
  // Where no thread can be had, the work is done when it is waited for.
  filling_ = std::async(std::launch::async | std::launch::deferred,
                        [this, &batch = batches_.at(1 - current_)] { fill(batch); });
}

std::span<const Dissected> BatchReader::next() {
  if (!filling_.valid()) return {};
  filling_.get();
  current_ = 1 - current_;
  const std::vector<Dissected>& frames = batches_.at(current_).frames;
  if (!frames.empty()) start_filling();
  return frames;
}

void BatchReader::fill(Batch& batch) const {
  batch.frames.clear();
  batch.payloads.clear();
  batch.payloads.reserve(kPayloadInBatch);
  while (batch.frames.size() < kFramesInBatch && batch.payloads.size() + wire::kMaxMtu <= kPayloadInBatch) {
    const Record* record = reader_.next();
    if (record == nullptr) break;
    Dissected& frame = batch.frames.emplace_back(*record);
    Sighting& packet = frame.packet;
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
