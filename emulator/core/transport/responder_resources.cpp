#include "emulator/core/transport/responder_resources.hpp"

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <memory>
#include <utility>

#include "wire/message_rules.hpp"

namespace rocemu::transport {

bool ResponderResources::has_room(std::size_t ahead) const {
  if (ahead >= attributes_.responder_resources) return false;
  const std::size_t age = attributes_.responder_resources - ahead;
  return age > records_.size() || records_[index_at(age)].answered;
}

[[gnu::noinline]] void ResponderResources::grow_to(std::size_t size) {
  records_.insert(records_.begin() + static_cast<std::ptrdiff_t>(oldest_), size - records_.size(), {});
}

std::uint32_t ResponderResources::add(const wire::Packet& request, std::uint32_t msn, std::uint32_t xrc_srq,
                                      std::uint64_t original) {
  if (attributes_.responder_resources > records_.size()) grow_to(attributes_.responder_resources);
  Record& record = records_[oldest_];
  if (++oldest_ == records_.size()) oldest_ = 0;
  retire(record);  // A late duplicate may have queued it again.

  record = {.family = request.opcode().family(),
            .requested = {.psn = request.psn()},
            .msn = msn,
            .original = original,
            .xrc_srq = xrc_srq,
            .answered = false};
  if (record.family == wire::Family::kReadRequest) record.requested.memory = sge_of(request.headers.reth);
  schedule(record, record.requested);
  return wire::packets_for(record.requested.memory.length, path_.mtu());
}

bool ResponderResources::repeat(const wire::Packet& duplicate) {
  // Newest first: once the PSNs have wrapped, an old record can match as well.
  for (std::size_t age = 1; age <= records_.size(); ++age) {
    Record& record = records_[index_at(age)];
    if (const std::optional<Range> reply = match(record, duplicate)) {
      schedule(record, *reply);
      return true;
    }
  }
  return false;
}

std::optional<ResponderResources::Range> ResponderResources::match(const Record& record,
                                                                   const wire::Packet& duplicate) const {
  if (record.family != duplicate.opcode().family()) return std::nullopt;
  const abi::Sge& whole = record.requested.memory;
  const std::uint32_t skipped = duplicate.psn().since(record.requested.psn);
  if (skipped >= wire::packets_for(whole.length, path_.mtu())) return std::nullopt;
  if (record.family != wire::Family::kReadRequest) return record.requested;

  const wire::Reth original{.address = whole.address, .rkey = whole.key, .length = whole.length};
  if (!wire::resumes_read(original, std::uint64_t{skipped} * path_.mtu(), duplicate.headers.reth))
    return std::nullopt;
  return Range{.psn = duplicate.psn(), .memory = sge_of(duplicate.headers.reth)};
}

void ResponderResources::schedule(Record& record, const Range& reply) {
  record.reply = reply;
  record.packets_sent = 0;
  if (std::exchange(record.pending, true)) return;
  ++pending_;
  if (record.family == wire::Family::kReadRequest) ++pending_reads_;
}

void ResponderResources::retire(Record& record) {
  record.answered = true;
  if (!std::exchange(record.pending, false)) return;
  --pending_;
  if (record.family == wire::Family::kReadRequest) --pending_reads_;
}

void ResponderResources::cancel_pending() {
  for (Record& record : records_) retire(record);
}

// The pending records are nearly always the newest few, so the search starts there.
std::size_t ResponderResources::oldest_pending() const {
  std::size_t age = 0;
  for (std::size_t found = 0; found < pending_;) {
    ++age;
    if (records_[index_at(age)].pending) ++found;
  }
  return age;
}

// All the reads share one memory access. If that stops short, the frames from there on are taken back, so
// the records change only afterwards.
[[gnu::flatten]] std::optional<ResponderResources::ReadFailure> ResponderResources::transmit(
    FrameBatch& batch, wire::Syndrome ack) {
  const std::size_t first_frame = batch.size();
  wire::TransportHeaders headers = path_.headers_for({}, {});
  boost::container::static_vector<Record*, kBurstSize> visited;
  std::optional<memory::AccessError> error;
  for (std::size_t age = oldest_pending(); age > 0 && batch.room() > 0; --age) {
    Record& record = records_[index_at(age)];
    if (!record.pending) continue;
    visited.push_back(&record);
    const std::size_t end = batch.size() + packets_left(record);
    headers.aeth = {.syndrome = ack, .msn = record.msn};
    if (record.family == wire::Family::kReadRequest)
      error = draft_read(record, headers, batch);
    else
      add_without_data(record, headers, batch);
    if (batch.size() < end) break;
  }
  if (const std::optional<PayloadReadFailure> unread = batch.fill()) error = unread->error;

  auto frames = static_cast<std::uint32_t>(batch.size() - first_frame);
  for (Record* record : visited) {
    const std::uint32_t left = packets_left(*record);
    const bool is_whole = frames >= left;
    record->packets_sent += std::min(frames, left);
    frames -= std::min(frames, left);
    if (is_whole) {
      retire(*record);
    } else if (error) {
      const ReadFailure failure{.psn = record->reply.psn + record->packets_sent,
                                .error = *error,
                                .memory = record->reply.memory,
                                .was_answered = record->answered};
      retire(*record);
      return failure;
    }
  }
  return std::nullopt;
}

const memory::Pd* ResponderResources::pd_of(const Record& record) const {
  if (record.xrc_srq == 0) return rq_.pd;
  const std::shared_ptr<const ReceiveResources> srq = rq_.find_srq(record.xrc_srq);
  return srq ? srq->pd : nullptr;
}

std::optional<memory::AccessError> ResponderResources::draft_read(const Record& record,
                                                                  wire::TransportHeaders& headers,
                                                                  FrameBatch& batch) {
  const Range& reply = record.reply;
  const std::uint32_t mtu = path_.mtu();
  const std::uint32_t packets = wire::packets_for(reply.memory.length, mtu);
  const PayloadSource source{
      .pd = pd_of(record),
      .buffer = memory::remote_access(reply.memory, {abi::Access::kRemoteRead}, serial_)};
  for (std::uint32_t index = record.packets_sent; index < packets && path_.room_in(batch) > 0; ++index) {
    if (source.pd == nullptr) return memory::AccessError::kWrongPd;
    const wire::Position position = wire::position_in_message(index == 0, index + 1 == packets);
    headers.bth.opcode =
        wire::Opcode::for_data(path_.service(), wire::Family::kReadResponse, position, false);
    headers.bth.psn = reply.psn + index;
    const wire::FrameDraft frame{batch.next_buffer(), path_.outer_headers(), headers,
                                 wire::payload_size_at(reply.memory.length, mtu, index)};
    if (const auto error = batch.add_draft(frame, headers, source, index * mtu)) return error;
  }
  return std::nullopt;
}

void ResponderResources::add_without_data(const Record& record, wire::TransportHeaders& headers,
                                          FrameBatch& batch) const {
  using enum wire::Operation;
  const bool is_atomic = wire::response_family(record.family) == wire::Family::kAtomicAcknowledge;
  headers.bth.opcode = {path_.service(), is_atomic ? kAtomicAcknowledge : kReadResponseOnly};
  headers.bth.psn = record.reply.psn;
  headers.atomic_ack.original = record.original;
  batch.add(path_.outer_headers(), headers);
}

}  // namespace rocemu::transport
