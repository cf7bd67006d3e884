// Each request is built up as the `ibv_send_wr` that `ibv_post_send` would be given. None is published unless
// the whole batch is valid.
#include "emulator/client/verbs/wr_batch.hpp"

#include <cstdlib>
#include <cstring>

#include "emulator/abi/operations.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/verbs/post.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/queue_checks.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

/// `IBV_QP_EX_WITH_FLUSH`, which headers before rdma-core 45 lack.
constexpr std::uint64_t kWithFlush = 1U << 11U;

constexpr std::uint64_t flag_for(abi::SendOpcode opcode) {
  if (opcode == abi::SendOpcode::kFlush) return kWithFlush;
  if (opcode == abi::SendOpcode::kAtomicWrite) return IBV_QP_EX_WITH_ATOMIC_WRITE;
  return std::uint64_t{1} << static_cast<unsigned>(opcode);
}

static_assert(flag_for(abi::SendOpcode::kWrite) == IBV_QP_EX_WITH_RDMA_WRITE &&
              flag_for(abi::SendOpcode::kSendWithInvalidate) == IBV_QP_EX_WITH_SEND_WITH_INV);

}  // namespace

class WrBatch {
 public:
  WrBatch(VerbsQp& qp, std::uint64_t operations)
      : qp_{qp},
        operations_{operations},
        sges_(qp.capacity.send.sges),
        inline_data_(std::max<std::size_t>(qp.capacity.inline_bytes, sizeof(std::uint64_t))),
        tso_header_(qp.capacity.tso_header_bytes) {}

  static WrBatch& of(ibv_qp_ex* qp) { return *static_cast<VerbsQp*>(qp)->batch; }

  void start() {
    if (qp_.ucontext.is_inherited()) {
      failure_ = {EIO, UserContext::kInheritedReason};
      return;
    }
    lock_or_explain(qp_.sq.mutex, "ibv_wr_start", kBatchIsOpen).release();
    first_ = qp_.sq.produced;
    failure_.reset();
    is_building_ = false;
  }

  rocemudv_send_wr& begin(abi::SendOpcode opcode) {
    stage();
    if ((operations_ & flag_for(opcode)) == 0)
      fail({EINVAL, "the operation is not in the QP's send_ops_flags"});
    request_ = {.wr = {.wr_id = qp_.wr_id,
                       .sg_list = sges_.data(),
                       .opcode = opcode == abi::SendOpcode::kFlush ? IBV_WR_DRIVER1
                                                                   : static_cast<ibv_wr_opcode>(opcode),
                       .send_flags = qp_.wr_flags & ~unsigned{IBV_SEND_INLINE}}};
    is_building_ = true;
    return request_;
  }

  /// The program may reuse the header's memory at once.
  void begin_tso(std::span<const std::byte> header, std::uint16_t mss) {
    ibv_send_wr& tso = begin(abi::SendOpcode::kTso).wr;
    std::copy_n(header.begin(), std::min(header.size(), tso_header_.size()), tso_header_.begin());
    tso.tso = {.hdr = tso_header_.data(), .hdr_sz = static_cast<std::uint16_t>(header.size()), .mss = mss};
  }

  /// The request that was begun last.
  ibv_send_wr& request() {
    if (!is_building_) fail({EINVAL, "a setter comes before any operation"});
    return request_.wr;
  }

  void set_sges(std::span<const ibv_sge> sges) {
    if (sges.size() > sges_.size())
      return fail({ENOMEM, "num_sge is above cap.max_send_sge", sges.size(), sges_.size()});
    std::copy(sges.begin(), sges.end(), sges_.begin());
    request().num_sge = static_cast<int>(sges.size());
  }

  /// The program may reuse the buffers at once.
  void set_inline_data(std::span<const ibv_data_buf> buffers) {
    std::size_t size = 0;
    for (const ibv_data_buf& buffer : buffers) {
      if (buffer.length > inline_data_.size() - size)
        return fail({ENOMEM, "the inline data is longer than cap.max_inline_data", size + buffer.length,
                     qp_.capacity.inline_bytes});
      std::copy_n(static_cast<const std::byte*>(buffer.addr), buffer.length, inline_data_.data() + size);
      size += buffer.length;
    }
    set_sges(std::array{ibv_sge{.addr = reinterpret_cast<std::uintptr_t>(inline_data_.data()),
                                .length = static_cast<std::uint32_t>(size)}});
    request().send_flags |= IBV_SEND_INLINE;
  }

  void fail(const PostError& failure) {
    if (!failure_) failure_ = failure;
  }

  int complete() {
    stage();
    if (const int refusal = Verb{"ibv_wr_complete", &qp_}.refusal()) {
      abort();
      return refusal;
    }
    if (const std::optional<PostError> failure = failure_) {
      // A batch that does not fit gives its places back.
      if (failure->is_queue_full() && qp_.sq.produced == first_) check_full_sq(qp_);
      const std::string reason = explain(*failure, qp_.ucontext, qp_.sq);
      abort();
      return fail_call("ibv_wr_complete", failure->error, reason);
    }
    const bool needs_doorbell = qp_.sq.produced != first_ && publish_sends(qp_.sq);
    qp_.sq.mutex.unlock();
    if (needs_doorbell) qp_.ucontext.ring_doorbell(qp_.qp_base.qp_num);
    return 0;
  }

  void abort() {
    if (qp_.ucontext.is_inherited()) return;
    qp_.sq.wr_ids.retract(std::exchange(qp_.sq.produced, first_) - first_);
    qp_.sq.mutex.unlock();
  }

 private:
  void stage() {
    if (std::exchange(is_building_, false) && !failure_) failure_ = stage_send(qp_, request_.wr);
  }

  VerbsQp& qp_;
  std::uint64_t operations_;
  std::vector<ibv_sge> sges_;
  std::vector<std::byte> inline_data_;
  std::vector<std::byte> tso_header_;
  rocemudv_send_wr request_{};
  bool is_building_ = false;
  /// Where the batch starts in the ring.
  std::uint32_t first_ = 0;
  std::optional<PostError> failure_;
};

namespace {

using std::uint32_t;
using std::uint64_t;

ibv_send_wr& begin(ibv_qp_ex* qp, abi::SendOpcode opcode) { return WrBatch::of(qp).begin(opcode).wr; }

ibv_send_wr& begin_rdma(ibv_qp_ex* qp, abi::SendOpcode opcode, uint32_t rkey, uint64_t address) {
  ibv_send_wr& request = begin(qp, opcode);
  request.wr.rdma = {.remote_addr = address, .rkey = rkey};
  return request;
}

void set_inline_data(ibv_qp_ex* qp, void* data, std::size_t length) {
  WrBatch::of(qp).set_inline_data(std::array{ibv_data_buf{data, length}});
}

void begin_flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, std::size_t length, std::uint8_t placement,
                 std::uint8_t scope) {
  rocemudv_send_wr& request = WrBatch::of(qp).begin(abi::SendOpcode::kFlush);
  if (length > UINT32_MAX) WrBatch::of(qp).fail({EINVAL, "len does not fit a flush"});
  request.wr.wr.rdma = {.remote_addr = address, .rkey = rkey};
  request.opcode = ROCEMUDV_WR_FLUSH;
  request.op.flush = {.length = static_cast<uint32_t>(length), .placement = placement, .scope = scope};
}

void install_builders(ibv_qp_ex& table) {
  using enum abi::SendOpcode;
  table.wr_send = [](ibv_qp_ex* qp) { begin(qp, kSend); };
  table.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    begin(qp, kSendWithImmediate).imm_data = immediate;
  };
  table.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) {
    begin(qp, kSendWithInvalidate).invalidate_rkey = key;
  };
  table.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) { begin(qp, kLocalInvalidate).invalidate_rkey = key; };
  table.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    begin_rdma(qp, kRead, rkey, address);
  };
  table.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    begin_rdma(qp, kWrite, rkey, address);
  };
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 immediate) {
    begin_rdma(qp, kWriteWithImmediate, rkey, address).imm_data = immediate;
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    begin(qp, kCompareSwap).wr.atomic = {
        .remote_addr = address, .compare_add = compare, .swap = swap, .rkey = rkey};
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
    begin(qp, kFetchAdd).wr.atomic = {.remote_addr = address, .compare_add = add, .rkey = rkey};
  };
  table.wr_atomic_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, const void* word) {
    begin_rdma(qp, kAtomicWrite, rkey, address);
    set_inline_data(qp, const_cast<void*>(word), sizeof(uint64_t));
  };
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
    begin(qp, kBind).bind_mw = {.mw = mw, .rkey = rkey, .bind_info = *info};
  };
  table.wr_send_tso = [](ibv_qp_ex* qp, void* header, std::uint16_t size, std::uint16_t mss) {
    WrBatch::of(qp).begin_tso({static_cast<const std::byte*>(header), header != nullptr ? size : 0U}, mss);
  };
}

void install_setters(ibv_qp_ex& table) {
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* address, uint32_t qpn, uint32_t qkey) {
    WrBatch::of(qp).request().wr.ud = {.ah = address, .remote_qpn = qpn, .remote_qkey = qkey};
  };
  table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t number) {
    WrBatch::of(qp).request().qp_type.xrc.remote_srqn = number;
  };
  table.wr_set_inline_data = set_inline_data;
  table.wr_set_inline_data_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* buffers) {
    WrBatch::of(qp).set_inline_data({buffers, count});
  };
  table.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
    WrBatch::of(qp).set_sges(std::array{ibv_sge{address, length, lkey}});
  };
  table.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* sges) {
    WrBatch::of(qp).set_sges({sges, count});
  };
}

}  // namespace

std::uint64_t send_operations_of(abi::QpType type) {
  std::uint64_t flags = 0;
  for (unsigned number = 0; number <= static_cast<unsigned>(abi::SendOpcode::kAtomicWrite); ++number) {
    if (const auto opcode = static_cast<abi::SendOpcode>(number); supports(type, opcode))
      flags |= flag_for(opcode);
  }
  return flags;
}

void install_wr_calls(VerbsQp& extended, std::uint64_t operations) {
  extended.batch = std::make_shared<WrBatch>(extended, operations);
  extended.wr_start = [](ibv_qp_ex* qp) {
    // Only a destroyed QP is refused. The calls that follow cannot fail, and would use its freed batch.
    if (Verb{"ibv_wr_start", qp}.refusal() != 0) std::abort();
    WrBatch::of(qp).start();
  };
  extended.wr_complete = [](ibv_qp_ex* qp) { return WrBatch::of(qp).complete(); };
  extended.wr_abort = [](ibv_qp_ex* qp) { WrBatch::of(qp).abort(); };
  install_builders(extended);
  install_setters(extended);

  // `wr_flush` comes next from rdma-core 45 on, so programs have it whichever header this was built with.
  constexpr std::size_t kFlushOffset = offsetof(ibv_qp_ex, wr_atomic_write) + sizeof(void*);
  auto* const flush = &begin_flush;
  std::memcpy(reinterpret_cast<std::byte*>(&extended) + kFlushOffset, static_cast<const void*>(&flush),
              sizeof flush);
}

}  // namespace rocemu::client::verbs
