#include "tools/traffic/requester.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <bit>
#include <cstring>

namespace rocemu::clients::traffic {

QpDriver::QpDriver(SharedResources& shared, DataQp& data_qp, const RemoteMemory& remote, const Quota& quota)
    : shared_{shared},
      data_qp_{data_qp},
      remote_{remote},
      quota_{quota},
      buffers_{shared.session.pd(), (shared.workload.depth * shared.workload.result_size()) + kGrhSize} {
  remote_.areas += data_qp.index() * shared.workload.area_size();
  for (std::uint16_t slot = 0; slot < kReceives; ++slot) post_receive(slot);
}

void QpDriver::post_what_fits() {
  const Workload& workload = shared_.workload;
  while (pending_.size() + marks_in_flight_ < workload.depth) {
    has_ended_ = has_ended_ || !quota_.allows(posted_);
    if (posted_ - marked_ >= (has_ended_ ? 1 : workload.depth)) {
      post_mark();
    } else if (!has_ended_ && posted_ - verified_ < workload.window()) {
      post_next_message();
    } else {
      return;
    }
  }
}

void QpDriver::post_next_message() {
  const Workload& workload = shared_.workload;
  const WorkloadMessage message = workload.message(data_qp_.index(), posted_++);
  const WorkloadOp& operation = *message.operation;
  const bool has_result = operation.is_read() || operation.is_atomic();
  ibv_send_wr request{.opcode = operation.opcode};
  if (operation.has_immediate()) request.imm_data = htobe32(message.immediate);
  if (!has_result && message.size > 0 && message.size <= workload.inline_limit)
    request.send_flags = IBV_SEND_INLINE;

  if (operation.is_write()) {
    request.wr.rdma = {remote_.areas + workload.target_offset(message.number), remote_.areas_key};
  } else if (operation.is_read()) {
    request.wr.rdma = {remote_.pattern + message.pattern_offset, remote_.pattern_key};
  } else if (operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {remote_.areas, message.operand, 0, remote_.areas_key};
  } else if (operation.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    // A miss by a single bit shows whether all 64 are compared.
    const std::uint64_t miss = message.compare_matches ? 0 : std::uint64_t{1} << (message.operand % 64);
    request.wr.atomic = {remote_.areas, word_ ^ miss, message.operand, remote_.areas_key};
  }
  const ibv_sge data = has_result ? buffers_.sge(result_of(message).first(message.size))
                                  : shared_.pattern.sge(shared_.data_of(message));
  data_qp_.post_message(request, data, operation.is_atomic() ? 1 : workload.sges);
  pending_.push_back({message, word_});
  word_ = message.applied_to(word_);
}

void QpDriver::post_mark() {
  data_qp_.post_mark(marked_ = posted_);
  ++marks_in_flight_;
}

void QpDriver::post_receive(std::uint16_t slot) {
  data_qp_.post_receive(slot, buffers_.sge(buffers_.bytes().last(kGrhSize)));
}

bool QpDriver::complete(const ibv_wc& completion) {
  const WrId::Kind kind = wr_id_of(completion).kind;
  if (kind != WrId::Kind::kMessage && completion.status != IBV_WC_SUCCESS) {
    data_qp_.fail(ibv_wc_status_str(completion.status));
  }
  bool has_advanced = kind == WrId::Kind::kMessage;
  switch (kind) {
    case WrId::Kind::kMessage: finish_message(completion); break;
    case WrId::Kind::kMark: --marks_in_flight_; break;
    case WrId::Kind::kReceive: has_advanced = take_answer(completion); break;
  }
  post_what_fits();
  return has_advanced;
}

void QpDriver::finish_message(const ibv_wc& completion) {
  if (pending_.empty()) data_qp_.fail("a completion came for no request");
  const auto [message, word_before] = pending_.front();
  pending_.pop_front();
  if (completion.status != IBV_WC_SUCCESS) data_qp_.fail(message, ibv_wc_status_str(completion.status));

  const auto result = result_of(message);
  if (message.operation->is_read()) data_qp_.verify_and_clear(message, result);
  if (message.operation->is_atomic()) {
    std::uint64_t returned = 0;
    std::memcpy(&returned, result.data(), sizeof returned);
    if (returned != word_before) {
      data_qp_.fail(message, fmt::format("it returned {:#018x}, not {:#018x}", returned, word_before));
    }
    std::memset(result.data(), 0, sizeof returned);
  }
  shared_.counts.add(message);
}

bool QpDriver::take_answer(const ibv_wc& receive) {
  const auto count = read_mark(receive, receive.byte_len - data_qp_.header_size(), verified_);
  if (!count || *count > marked_) data_qp_.fail("the server sent something that answers no mark");
  post_receive(wr_id_of(receive).receive_slot);
  if (*count <= verified_) return false;
  verified_ = *count;
  ticks_waited_ = 0;
  return true;
}

void QpDriver::tick() {
  if (shared_.workload.is_reliable() || verified_ == posted_ || !pending_.empty() || marks_in_flight_ > 0)
    return;
  // The repeats back off, or the marks would use up the receives of a server that is only slow.
  ++ticks_waited_;
  if (std::has_single_bit(ticks_waited_) || ticks_waited_ % 32 == 0) post_mark();
}

std::span<std::byte> QpDriver::result_of(const WorkloadMessage& message) {
  return buffers_.slot(message.number % shared_.workload.depth, shared_.workload.result_size());
}

}  // namespace rocemu::clients::traffic
