// Extended CQs, whose completions are read a field at a time, and the clock of their timestamps.
#include <ctime>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

VerbsCq::Cursor& cursor_of(ibv_cq_ex* cq) { return static_cast<VerbsCq*>(cq)->cursor; }

int advance_cursor(ibv_cq_ex* cq) {
  VerbsCq::Cursor& cursor = cursor_of(cq);
  const int count = static_cast<VerbsCq*>(cq)->poll({&cursor.completion, 1}, &cursor.cqe);
  if (count <= 0) return count == 0 ? ENOENT : -count;
  cq->status = cursor.completion.status;
  cq->wr_id = cursor.completion.wr_id;
  return 0;
}

int next_poll(ibv_cq_ex* cq) {
  const int refusal = Verb{"ibv_next_poll", cq}.refusal();
  return refusal != 0 ? refusal : advance_cursor(cq);
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (const int refusal = Verb{"ibv_start_poll", cq}.refusal()) return refusal;
  if (static_cast<VerbsCq*>(cq)->ucontext.is_inherited())
    return fail_call("ibv_start_poll", EIO, UserContext::kInheritedReason);
  if (attributes != nullptr && attributes->comp_mask != 0)
    return fail_call("ibv_start_poll", EINVAL, "comp_mask must be 0");
  std::unique_lock lock = lock_or_explain(cursor_of(cq).mutex, "ibv_start_poll",
                                          "an earlier ibv_start_poll succeeded, and has had no ibv_end_poll");
  const int error = advance_cursor(cq);
  if (error == 0) lock.release();
  return error;
}

template <typename Result, auto Field>
Result read_field(ibv_cq_ex* cq) {
  return cursor_of(cq).completion.*Field;
}

std::uint64_t nanoseconds_of(clockid_t clock) {
  timespec now{};
  std::ignore = clock_gettime(clock, &now);
  return (static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000) + static_cast<std::uint64_t>(now.tv_nsec);
}

void install_readers(ibv_cq_ex& cq) {
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = [](ibv_cq_ex* self) { cursor_of(self).mutex.unlock(); };
  cq.read_opcode = read_field<ibv_wc_opcode, &ibv_wc::opcode>;
  cq.read_vendor_err = read_field<std::uint32_t, &ibv_wc::vendor_err>;
  cq.read_byte_len = read_field<std::uint32_t, &ibv_wc::byte_len>;
  cq.read_imm_data = [](ibv_cq_ex* self) { return cursor_of(self).completion.imm_data; };
  cq.read_qp_num = read_field<std::uint32_t, &ibv_wc::qp_num>;
  cq.read_src_qp = read_field<std::uint32_t, &ibv_wc::src_qp>;
  cq.read_wc_flags = read_field<unsigned, &ibv_wc::wc_flags>;
  cq.read_slid = read_field<std::uint32_t, &ibv_wc::slid>;
  cq.read_sl = read_field<std::uint8_t, &ibv_wc::sl>;
  cq.read_dlid_path_bits = read_field<std::uint8_t, &ibv_wc::dlid_path_bits>;
  cq.read_cvlan = [](ibv_cq_ex* self) { return cursor_of(self).cqe.vlan_tag; };
  cq.read_flow_tag = [](ibv_cq_ex* self) { return cursor_of(self).cqe.flow_tag; };
  cq.read_completion_ts = [](ibv_cq_ex* self) { return cursor_of(self).cqe.timestamp; };
  cq.read_completion_wallclock_ns = [](ibv_cq_ex* self) {
    const std::uint64_t age = nanoseconds_of(CLOCK_MONOTONIC) - cursor_of(self).cqe.timestamp;
    return nanoseconds_of(CLOCK_REALTIME) - age;
  };
}

}  // namespace

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* init) {
  return object_from(Verb{"ibv_create_cq_ex", context}, [&] {
    constexpr std::uint64_t kFields = std::uint64_t{IBV_WC_STANDARD_FLAGS} |
                                      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_CVLAN |
                                      IBV_WC_EX_WITH_FLOW_TAG | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    if ((init->wc_flags & ~kFields) != 0)
      throw abi::ErrnoError{EOPNOTSUPP, "wc_flags asks for a field of tag matching, or an unknown one"};
    if ((init->comp_mask & ~unsigned{IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD}) != 0)
      throw abi::ErrnoError{EINVAL, "comp_mask has an unknown bit"};
    if ((init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
        (init->flags & ~unsigned{IBV_CREATE_CQ_ATTR_SINGLE_THREADED}) != 0)
      throw abi::ErrnoError{EOPNOTSUPP, "of flags, only IBV_CREATE_CQ_ATTR_SINGLE_THREADED is supported"};
    std::unique_ptr<VerbsCq> cq = VerbsCq::create(context, *init);
    install_readers(*cq);
    return cq;
  });
}

// As on Mellanox hardware, the whole count of ticks is in `tv_nsec`.
int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  if (const int refusal = Verb{"ibv_query_rt_values_ex", context}.refusal()) return refusal;
  if ((values->comp_mask & ~unsigned{IBV_VALUES_MASK_RAW_CLOCK}) != 0)
    return fail_call("ibv_query_rt_values_ex", EINVAL, "comp_mask has an unknown bit");
  if (values->comp_mask != 0)
    values->raw_clock = {.tv_nsec = static_cast<long>(nanoseconds_of(CLOCK_MONOTONIC))};
  return 0;
}

}  // namespace rocemu::client::verbs
