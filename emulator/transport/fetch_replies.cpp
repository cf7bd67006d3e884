#include "emulator/transport/fetch_replies.hpp"

#include <utility>

namespace rocemu::transport {

void FetchReplies::add_read(const wire::Packet& request, std::uint32_t msn) {
  const wire::Reth& reth = request.headers.reth;
  replace_oldest(request, msn, {.address = reth.address, .length = reth.length, .key = reth.rkey});
}

void FetchReplies::add_atomic(const wire::Packet& request, std::uint32_t msn, std::uint64_t original) {
  replace_oldest(request, msn, {}).original = original;
}

FetchReplies::Record& FetchReplies::replace_oldest(const wire::Packet& request, std::uint32_t msn,
                                                   abi::Segment memory) {
  Record& record = records_[oldest_];
  oldest_ = (oldest_ + 1) % records_.size();
  retire(record);  // A late duplicate may have queued it again.
  record.family = request.opcode().family();
  record.requested = {.psn = request.psn(), .memory = memory};
  record.msn = msn;
  record.answered = false;
  schedule(record, record.requested);
  return record;
}

bool FetchReplies::repeat(const wire::Packet& duplicate) {
  // Newest first: once the PSNs have wrapped, an old record can match as well.
  for (std::size_t age = 1; age <= records_.size(); ++age) {
    Record& record = records_[(oldest_ + records_.size() - age) % records_.size()];
    if (const std::optional<Range> reply = match(record, duplicate)) {
      schedule(record, *reply);
      return true;
    }
  }
  return false;
}

std::optional<FetchReplies::Range> FetchReplies::match(const Record& record,
                                                       const wire::Packet& duplicate) const {
  if (record.family != duplicate.opcode().family()) return std::nullopt;
  const abi::Segment& whole = record.requested.memory;
  const std::uint32_t skipped = duplicate.psn().since(record.requested.psn);
  if (skipped >= wire::packets_for(whole.length, qp_.mtu())) return std::nullopt;
  if (record.family == wire::Family::kAtomic) return record.requested;

  const wire::Reth& reth = duplicate.headers.reth;
  const std::uint32_t offset = skipped * qp_.mtu();
  if (reth.rkey != whole.key || reth.address != whole.address + offset ||
      reth.length > whole.length - offset) {
    return std::nullopt;
  }
  return Range{.psn = duplicate.psn(),
               .memory = {.address = reth.address, .length = reth.length, .key = reth.rkey}};
}

void FetchReplies::schedule(Record& record, const Range& reply) {
  record.reply = reply;
  record.packets_sent = 0;
  if (std::exchange(record.pending, true)) return;
  ++pending_;
  if (record.family == wire::Family::kReadRequest) ++pending_reads_;
}

void FetchReplies::retire(Record& record) {
  record.answered = true;
  if (!std::exchange(record.pending, false)) return;
  --pending_;
  if (record.family == wire::Family::kReadRequest) --pending_reads_;
}

void FetchReplies::cancel_pending() {
  for (Record& record : records_) retire(record);
}

std::optional<FetchReplies::Failure> FetchReplies::transmit(FrameBatch& batch) {
  // What is pending is nearly always the newest few, so find the oldest of them from that end.
  std::size_t age = 0;
  const auto record_at = [&]() -> Record& {
    return records_[(oldest_ + records_.size() - age) % records_.size()];
  };
  for (std::size_t found = 0; found < pending_;) {
    ++age;
    if (record_at().pending) ++found;
  }

  for (; age > 0 && batch.room() > 0; --age) {
    Record& record = record_at();
    if (!record.pending) continue;
    if (record.family == wire::Family::kAtomic) {
      transmit_atomic(record, batch);
    } else if (const std::optional<Failure> failure = transmit_read(record, batch)) {
      return failure;
    }
  }
  return std::nullopt;
}

std::optional<FetchReplies::Failure> FetchReplies::transmit_read(Record& record, FrameBatch& batch) {
  const Range& reply = record.reply;
  const std::uint32_t packets = wire::packets_for(reply.memory.length, qp_.mtu());
  const PacketRun run{.message_length = reply.memory.length,
                      .mtu = qp_.mtu(),
                      .first = record.packets_sent,
                      .count = static_cast<std::uint32_t>(
                          std::min<std::size_t>(packets - record.packets_sent, batch.room()))};

  const auto headers_for = [&](std::uint32_t index, wire::Position position) {
    const auto opcode =
        wire::Opcode::for_data(wire::Service::kRc, wire::Family::kReadResponse, position, false);
    wire::TransportHeaders headers = qp_.headers_for(opcode, reply.psn + index);
    headers.aeth.msn = record.msn;
    return headers;
  };
  const auto read = [&](std::uint64_t offset, std::span<const MutableBytes> payloads) {
    return qp_.domain.read({.segments = {&reply.memory, 1}, .rights = {abi::Access::kRemoteRead}}, offset,
                           payloads);
  };

  const Emitted emitted = batch.add_run(qp_.route, run, headers_for, read);
  record.packets_sent += emitted.packets;
  std::optional<Failure> failure;
  if (emitted.fault) {
    failure = {
        .psn = reply.psn + record.packets_sent, .fault = *emitted.fault, .was_answered = record.answered};
  }
  if (failure || record.packets_sent == packets) retire(record);
  return failure;
}

void FetchReplies::transmit_atomic(Record& record, FrameBatch& batch) {
  wire::TransportHeaders headers =
      qp_.headers_for({wire::Service::kRc, wire::Operation::kAtomicAcknowledge}, record.reply.psn);
  headers.aeth.msn = record.msn;
  headers.atomic_ack.original = record.original;
  batch.add(qp_.route, headers);
  retire(record);
}

}  // namespace rocemu::transport
