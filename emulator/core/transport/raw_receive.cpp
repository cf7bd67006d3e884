#include "emulator/core/transport/raw_receive.hpp"

#include <fmt/format.h>

#include <array>
#include <boost/container/static_vector.hpp>

#include "wire/format.hpp"
#include "wire/offloads.hpp"

namespace rocemu::transport {
namespace {

class RawFrameBatch {
 public:
  RawFrameBatch(QpContext& qp, LocalPort& port) : qp_{qp}, port_{port}, target_{qp, qp.rq, qp.diagnostics} {}

  void add(const SteeredFrame& frame) {
    const Bytes bytes = frame.layout.frame;
    qp_.diagnostics.note_raw_frame(bytes.size());
    if (qp_.attributes.state < abi::QpState::kReadyToReceive || qp_.state.is_in_error() || key_error_)
      return drop(Counter::kDropQpState, bytes);
    if (!target_.acquire_receive()) return drop(Counter::kDropNoReceive, bytes);

    constexpr std::size_t kTagOffset = 2 * wire::MacAddress::kSize;
    const bool strips = qp_.strips_vlan && frame.layout.vlan_tag;
    const std::array pieces{strips ? bytes.first(kTagOffset) : bytes,
                            strips ? bytes.subspan(kTagOffset + wire::kVlanTagSize) : Bytes{}};
    abi::Cqe cqe{.byte_length = static_cast<std::uint32_t>(memory::total_size<Bytes>(pieces)),
                 .opcode = abi::CqeOpcode::kReceive,
                 .flow_tag = frame.flow_tag,
                 .vlan_tag = strips ? *frame.layout.vlan_tag : std::uint16_t{}};
    cqe.flags.set(abi::CqeFlag::kIpChecksumOk, has_good_ipv4_checksums(frame.layout));

    const RecvWqe& receive = target_.receive();
    if (cqe.byte_length > receive.capacity) {
      cqe = failed(cqe, abi::WcStatus::kLocalLengthError);
    } else {
      key_error_ = writes_.add(target_.receive_pd(), receive.buffer(), 0, pieces, /*is_ordered=*/true);
    }
    const abi::Sge suspect = key_error_ ? receive.bad_sge(target_.receive_pd()) : receive.sges.front();
    taken_.push_back({target_.release_receive(cqe), bytes, suspect, key_error_ ? SIZE_MAX : writes_.bytes()});
  }

  void place() {
    const memory::DmaResult placed = writes_.run();
    const CompletionQueue::Batch together{target_.cq()};
    for (TakenReceive& receive : taken_) {
      if (qp_.state.is_in_error()) {
        receive.cqe = failed(receive.cqe, abi::WcStatus::kFlushed);
      } else if (receive.writes_end > placed.bytes) {
        fail_qp(receive, placed.error ? placed.error : key_error_);
      }
      if (receive.cqe.status == abi::WcStatus::kSuccess) {
        port_.counters.add(Counter::kRawFramesReceived);
        port_.tracer.trace_frame("rx", qp_.qpn, receive.frame);
      } else {
        drop(Counter::kDropReceiveError, receive.frame);
      }
      target_.push_cqe(receive.cqe, /*solicited=*/false);
    }
  }

 private:
  struct TakenReceive {
    abi::Cqe cqe;
    Bytes frame;
    /// The SGE to blame if the frame cannot be placed.
    abi::Sge sge;
    /// How many bytes must have been written for the frame to be in place.
    std::size_t writes_end;
  };

  static abi::Cqe failed(const abi::Cqe& cqe, abi::WcStatus status) {
    return {.tag = cqe.tag, .qpn = cqe.qpn, .status = status, .opcode = cqe.opcode};
  }

  void fail_qp(TakenReceive& receive, std::optional<memory::AccessError> error) {
    const Rejection rejection{.cause = RejectionCause::kReceiveAccess,
                              .error = error,
                              .target = receive.sge,
                              .rights = {abi::Access::kLocalWrite}};
    qp_.state.fail({.reason = fmt::format("a frame's receive failed with LOC_PROT_ERR: sg_list: {}",
                                          error.value_or(memory::AccessError::kUnreachable)),
                    .rejection = rejection});
    receive.cqe = failed(receive.cqe, abi::WcStatus::kLocalProtectionError);
  }

  void drop(Counter reason, Bytes frame) {
    qp_.diagnostics.count_on(port_, reason);
    port_.tracer.trace_frame(describe(reason), qp_.qpn, frame);
  }

  QpContext& qp_;
  LocalPort& port_;
  RequestTarget target_;
  memory::DmaBatch<Bytes, 2 * kBurstSize> writes_;
  boost::container::static_vector<TakenReceive, kBurstSize> taken_;
  /// Set once a receive has failed its key check. No later frame takes one.
  std::optional<memory::AccessError> key_error_;
};

}  // namespace

void receive_raw_frames(QpContext& qp, std::span<const SteeredFrame> frames, LocalPort& port) {
  RawFrameBatch batch{qp, port};
  for (const SteeredFrame& frame : frames) batch.add(frame);
  batch.place();
}

}  // namespace rocemu::transport
