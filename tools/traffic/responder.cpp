#include "tools/traffic/responder.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace rocemu::clients::traffic {
namespace {

bool is_same_operation(const WorkloadMessage& message, const ibv_wc& receive) {
  return message.operation->is_send() == (receive.opcode == IBV_WC_RECV) &&
         message.operation->has_immediate() == ((receive.wc_flags & IBV_WC_WITH_IMM) != 0);
}

bool has_right_immediate(const WorkloadMessage& message, const ibv_wc& receive) {
  return !message.operation->has_immediate() || be32toh(receive.imm_data) == message.immediate;
}

}  // namespace

QpVerifier::QpVerifier(SharedResources& shared, DataQp& data_qp, std::span<std::byte> area)
    : shared_{shared},
      data_qp_{data_qp},
      area_{area},
      receives_{shared.session.pd(), shared.workload.server_receives() * shared.workload.receive_size()} {
  for (std::uint32_t slot = 0; slot < shared.workload.server_receives(); ++slot) {
    post_receive(static_cast<std::uint16_t>(slot));
  }
}

bool QpVerifier::complete(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) data_qp_.fail(ibv_wc_status_str(completion.status));
  const WrId work = wr_id_of(completion);
  if (work.kind == WrId::Kind::kMark) {
    is_answering_ = false;
    answer_if_owed();
    return false;
  }
  const auto buffer =
      receives_.slot(work.receive_slot, shared_.workload.receive_size()).subspan(data_qp_.header_size());
  const std::size_t size =
      completion.opcode == IBV_WC_RECV ? completion.byte_len - data_qp_.header_size() : 0;
  if (size > buffer.size()) data_qp_.fail(fmt::format("a receive reports {} bytes", completion.byte_len));

  const auto mark = read_mark(completion, size, marked_);
  if (!mark) take_message(completion, buffer.first(size));
  post_receive(work.receive_slot);
  return !mark || take_mark(*mark);
}

bool QpVerifier::take_mark(std::uint64_t count) {
  if (count > marked_ + shared_.workload.window()) data_qp_.fail("the client sent a mark outside its window");
  const bool is_new = count > marked_;
  catch_up_to(count);
  marked_ = std::max(marked_, count);
  owes_answer_ = true;
  answer_if_owed();
  return is_new;
}

void QpVerifier::take_message(const ibv_wc& receive, std::span<const std::byte> payload) {
  const WorkloadMessage message = identify(receive, payload);
  catch_up_to(message.number);
  if (!is_same_operation(message, receive)) data_qp_.fail(message, "another operation arrived in its place");
  if (!has_right_immediate(message, receive)) {
    data_qp_.fail(message, fmt::format("the immediate is {:#010x}, not {:#010x}", be32toh(receive.imm_data),
                                       message.immediate));
  }
  if (message.operation->is_send()) {
    data_qp_.verify_data(message, payload);
  } else {
    if (receive.byte_len != message.size)
      data_qp_.fail(message, fmt::format("{} bytes arrived", receive.byte_len));
    data_qp_.verify_and_clear(message, target_of(message));
  }
  shared_.counts.add(message);
  ++next_;
}

/// Finds the message that a receive holds. On RC that is the next message that takes a receive. UC and UD may
/// lose messages, so there it is the first one that fits.
WorkloadMessage QpVerifier::identify(const ibv_wc& receive, std::span<const std::byte> payload) const {
  const Workload& workload = shared_.workload;
  std::optional<WorkloadMessage> nearest;
  for (std::uint64_t number = next_; number < marked_ + workload.window(); ++number) {
    const WorkloadMessage message = workload.message(data_qp_.index(), number);
    if (!message.operation->takes_receive()) continue;
    if (workload.is_reliable()) return message;
    if (!is_same_operation(message, receive) || message.size != receive.byte_len - data_qp_.header_size())
      continue;
    if (has_right_immediate(message, receive) &&
        std::memcmp(payload.data(), shared_.data_of(message).data(), payload.size()) == 0) {
      return message;
    }
    if (!nearest) nearest = message;
  }
  if (!nearest) {
    data_qp_.fail(fmt::format("{} bytes arrived that fit no message from {} on",
                              receive.byte_len - data_qp_.header_size(), next_));
  }
  return *nearest;
}

void QpVerifier::catch_up_to(std::uint64_t number) {
  const bool is_reliable = shared_.workload.is_reliable();
  for (; next_ < number; ++next_) {
    const WorkloadMessage message = shared_.workload.message(data_qp_.index(), next_);
    const WorkloadOp& operation = *message.operation;
    if (operation.takes_receive() || (!is_reliable && is_cut_short(message))) {
      if (is_reliable) data_qp_.fail(message, "it never arrived");
      if (operation.is_write()) std::memset(target_of(message).data(), 0, message.size);
      ++shared_.counts.lost;
      continue;
    }
    if (operation.is_write()) data_qp_.verify_and_clear(message, target_of(message));
    word_ = message.applied_to(word_);
    shared_.counts.add(message);
  }
}

/// After a lost packet UC drops the rest of the message, which leaves right data and then zeros.
bool QpVerifier::is_cut_short(const WorkloadMessage& write) const {
  const auto placed = target_of(write).first(write.size);
  const auto wrong = std::ranges::mismatch(placed, shared_.data_of(write)).in1;
  return wrong != placed.end() &&
         std::all_of(wrong, placed.end(), [](std::byte byte) { return byte == std::byte{}; });
}

void QpVerifier::verify_final_word() const {
  std::uint64_t word = 0;
  std::memcpy(&word, area_.data(), sizeof word);
  if (word != word_) data_qp_.fail(fmt::format("the atomics left {:#018x}, not {:#018x}", word, word_));
}

void QpVerifier::answer_if_owed() {
  if (!owes_answer_ || is_answering_) return;
  data_qp_.post_mark(marked_);
  owes_answer_ = false;
  is_answering_ = true;
}

void QpVerifier::post_receive(std::uint16_t slot) {
  data_qp_.post_receive(slot, receives_.sge(receives_.slot(slot, shared_.workload.receive_size())));
}

std::span<std::byte> QpVerifier::target_of(const WorkloadMessage& message) const {
  return area_.subspan(shared_.workload.target_offset(message.number), shared_.workload.target_size());
}

}  // namespace rocemu::clients::traffic
