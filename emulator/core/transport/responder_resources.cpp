#include "emulator/core/transport/responder_resources.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "wire/message_rules.hpp"

namespace rocemu::transport {

bool ResponderResources::has_room() const {
  const std::size_t most = attributes_.responder_resources;
  return most > records_.size() || (most > 0 && records_[index_at(most)].answered);
}

std::uint32_t ResponderResources::add(const wire::Packet& request, std::uint32_t msn, std::uint32_t xrc_srq,
                                      std::uint64_t original) {
  if (const std::size_t most = attributes_.responder_resources; most > records_.size())
    records_.insert(records_.begin() + static_cast<std::ptrdiff_t>(oldest_), most - records_.size(), {});
  Record& record = records_[oldest_];
  oldest_ = (oldest_ + 1) % records_.size();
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

std::optional<ResponderResources::ReadFailure> ResponderResources::transmit(FrameBatch& batch,
                                                                            wire::Syndrome ack) {
  // The pending records are nearly always the newest few, so the search for the oldest of them starts there.
  std::size_t age = 0;
  for (std::size_t found = 0; found < pending_;) {
    ++age;
    if (records_[index_at(age)].pending) ++found;
  }

  for (; age > 0 && batch.room() > 0; --age) {
    Record& record = records_[index_at(age)];
    if (!record.pending) continue;
    if (record.family != wire::Family::kReadRequest) transmit_without_data(record, batch, ack);
    while (record.pending) {
      if (path_.room_in(batch) == 0) return std::nullopt;
      if (const std::optional<ReadFailure> failure = transmit_read(record, batch, ack)) return failure;
    }
  }
  return std::nullopt;
}

const memory::Pd* ResponderResources::pd_of(const Record& record) const {
  if (record.xrc_srq == 0) return rq_.pd;
  const std::shared_ptr<const ReceiveResources> srq = rq_.find_srq(record.xrc_srq);
  return srq ? srq->pd : nullptr;
}

std::optional<ResponderResources::ReadFailure> ResponderResources::transmit_read(Record& record,
                                                                                 FrameBatch& batch,
                                                                                 wire::Syndrome ack) {
  const Range& reply = record.reply;
  const std::uint32_t packets = wire::packets_for(reply.memory.length, path_.mtu());
  const PacketRun run{.message_length = reply.memory.length,
                      .mtu = path_.mtu(),
                      .first = record.packets_sent,
                      .count = static_cast<std::uint32_t>(
                          std::min<std::size_t>(packets - record.packets_sent, path_.room_in(batch)))};

  const wire::Aeth aeth{.syndrome = ack, .msn = record.msn};
  const auto headers_for = [&](std::uint32_t index, wire::Position position) {
    const auto opcode = wire::Opcode::for_data(path_.service(), wire::Family::kReadResponse, position, false);
    wire::TransportHeaders headers = path_.headers_for(opcode, reply.psn + index);
    headers.aeth = aeth;
    return headers;
  };
  const PayloadSource source{
      .pd = pd_of(record),
      .buffer = memory::remote_access(reply.memory, {abi::Access::kRemoteRead}, serial_)};
  DraftResult emitted = source.pd != nullptr ? batch.draft(path_.route(), run, headers_for, source)
                                             : DraftResult{.error = memory::AccessError::kWrongPd};
  if (const std::optional<PayloadReadFailure> unread = batch.fill())
    emitted = {.packets = unread->psn.since(reply.psn + run.first), .error = unread->error};
  record.packets_sent += emitted.packets;
  std::optional<ReadFailure> failure;
  if (emitted.error) {
    failure = {.psn = reply.psn + record.packets_sent,
               .error = *emitted.error,
               .memory = reply.memory,
               .was_answered = record.answered};
  }
  if (failure || record.packets_sent == packets) retire(record);
  return failure;
}

void ResponderResources::transmit_without_data(Record& record, FrameBatch& batch, wire::Syndrome ack) {
  using enum wire::Operation;
  const wire::Operation operation = wire::response_family(record.family) == wire::Family::kAtomicAcknowledge
                                        ? kAtomicAcknowledge
                                        : kReadResponseOnly;
  wire::TransportHeaders headers = path_.headers_for({path_.service(), operation}, record.reply.psn);
  headers.aeth = {.syndrome = ack, .msn = record.msn};
  headers.atomic_ack.original = record.original;
  batch.add(path_.route(), headers);
  retire(record);
}

}  // namespace rocemu::transport
