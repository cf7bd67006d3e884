#include "emulator/core/transport/responder_resources.hpp"

#include <utility>

namespace rocemu::transport {

bool ResponderResources::has_room() const {
  const std::size_t most = qp_.attributes.responder_resources;
  return most > records_.size() || (most > 0 && records_[index_at(most)].answered);
}

std::uint32_t ResponderResources::add(const wire::Packet& request, std::uint32_t msn,
                                      std::uint64_t original) {
  if (const std::size_t most = qp_.attributes.responder_resources; most > records_.size())
    records_.insert(records_.begin() + static_cast<std::ptrdiff_t>(oldest_), most - records_.size(), {});
  Record& record = records_[oldest_];
  oldest_ = (oldest_ + 1) % records_.size();
  retire(record);  // A late duplicate may have queued it again.

  record = {.family = request.opcode().family(),
            .requested = {.psn = request.psn()},
            .msn = msn,
            .original = original,
            .xrc_srq = qp_.selected_srq,
            .answered = false};
  if (const wire::Reth& reth = request.headers.reth; record.family == wire::Family::kReadRequest)
    record.requested.memory = {.address = reth.address, .length = reth.length, .key = reth.rkey};
  schedule(record, record.requested);
  return wire::packets_for(record.requested.memory.length, qp_.mtu());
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
  if (skipped >= wire::packets_for(whole.length, qp_.mtu())) return std::nullopt;
  if (record.family != wire::Family::kReadRequest) return record.requested;

  const wire::Reth& reth = duplicate.headers.reth;
  const std::uint32_t offset = skipped * qp_.mtu();
  if (reth.rkey != whole.key || reth.address != whole.address + offset ||
      reth.length > whole.length - offset) {
    return std::nullopt;
  }
  return Range{.psn = duplicate.psn(),
               .memory = {.address = reth.address, .length = reth.length, .key = reth.rkey}};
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

std::optional<ResponderResources::Failure> ResponderResources::transmit(FrameBatch& batch) {
  // What is pending is nearly always the newest few, so find the oldest of them from that end.
  std::size_t age = 0;
  for (std::size_t found = 0; found < pending_;) {
    ++age;
    if (records_[index_at(age)].pending) ++found;
  }

  for (; age > 0 && batch.room() > 0; --age) {
    Record& record = records_[index_at(age)];
    if (!record.pending) continue;
    if (record.family != wire::Family::kReadRequest) transmit_without_data(record, batch);
    while (record.pending) {
      if (qp_.room_in(batch) == 0) return std::nullopt;
      if (const std::optional<Failure> failure = transmit_read(record, batch)) return failure;
    }
  }
  return std::nullopt;
}

const memory::Pd* ResponderResources::pd_of(const Record& record) const {
  if (record.xrc_srq == 0) return qp_.pd;
  const std::shared_ptr<XrcSrq> srq = qp_.find_srq(record.xrc_srq);
  return srq ? &srq->receives.pd() : nullptr;
}

std::optional<ResponderResources::Failure> ResponderResources::transmit_read(Record& record,
                                                                             FrameBatch& batch) {
  const Range& reply = record.reply;
  const std::uint32_t packets = wire::packets_for(reply.memory.length, qp_.mtu());
  const PacketRun run{.message_length = reply.memory.length,
                      .mtu = qp_.mtu(),
                      .first = record.packets_sent,
                      .count = static_cast<std::uint32_t>(
                          std::min<std::size_t>(packets - record.packets_sent, qp_.room_in(batch)))};

  const wire::Aeth aeth = qp_.acknowledgement(record.msn);
  const auto headers_for = [&](std::uint32_t index, wire::Position position) {
    const auto opcode = wire::Opcode::for_data(qp_.service(), wire::Family::kReadResponse, position, false);
    wire::TransportHeaders headers = qp_.headers_for(opcode, reply.psn + index);
    headers.aeth = aeth;
    return headers;
  };
  const Source source{.pd = pd_of(record),
                      .buffer = qp_.remote_buffer(reply.memory, {abi::Access::kRemoteRead})};
  Drafted emitted = source.pd != nullptr ? batch.draft(qp_.route, run, headers_for, source)
                                         : Drafted{.error = memory::AccessError::kWrongPd};
  if (const std::optional<Unread> unread = batch.fill())
    emitted = {.packets = unread->psn.since(reply.psn + run.first), .error = unread->error};
  record.packets_sent += emitted.packets;
  std::optional<Failure> failure;
  if (emitted.error) {
    failure = {.psn = reply.psn + record.packets_sent,
               .error = *emitted.error,
               .memory = reply.memory,
               .was_answered = record.answered};
  }
  if (failure || record.packets_sent == packets) retire(record);
  return failure;
}

void ResponderResources::transmit_without_data(Record& record, FrameBatch& batch) {
  using enum wire::Operation;
  const wire::Operation operation =
      record.family == wire::Family::kAtomic ? kAtomicAcknowledge : kReadResponseOnly;
  wire::TransportHeaders headers = qp_.headers_for({qp_.service(), operation}, record.reply.psn);
  headers.aeth = qp_.acknowledgement(record.msn);
  headers.atomic_ack.original = record.original;
  batch.add(qp_.route, headers);
  retire(record);
}

}  // namespace rocemu::transport
