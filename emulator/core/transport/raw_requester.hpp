// The sending half of a raw packet QP. A WQE is one Ethernet frame, or with TSO a header and the payload of
// many. It completes as soon as its last frame is built.
#pragma once

#include <boost/container/static_vector.hpp>

#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/requester.hpp"

namespace rocemu::transport {

class RawRequester final : public Requester {
 public:
  explicit RawRequester(QpContext& qp) : state_{qp.state}, path_{qp.path}, sq_{qp.sq} {}

  bool transmit(FrameBatch& batch, Time now) override;
  RequesterView view() const override { return {}; }
  bool is_drained() const override { return frames_sent_ == 0; }

 private:
  /// A frame whose bytes have still to be read from the client's memory.
  struct DraftedFrame {
    std::size_t size;
    /// How many bytes must have been read for the frame to be whole.
    std::size_t reads_end;
    bool ends_wqe;
  };
  struct Drafts {
    boost::container::static_vector<DraftedFrame, kBurstSize> frames;
    memory::DmaBatch<MutableBytes, kBurstSize> reads;
  };

  /// Drafts up to `room` frames, and stops at a WQE that has failed.
  void draft_frames(const FrameBatch& batch, std::size_t room, Drafts& drafts);
  /// Drafts the WQE's frame with that index into `buffer`, or fails the WQE.
  void draft_frame(SendWqe& wqe, std::uint32_t index, MutableBytes buffer, Drafts& drafts) const;
  /// Adds the frames whose bytes can be read to the batch, and completes their WQEs.
  void finish_frames(Drafts& drafts, FrameBatch& batch);
  /// Fails the oldest WQE if its frame, which is now whole, is above the MTU.
  bool fits_mtu(Bytes frame);

  const QpStateMachine& state_;
  QpPath& path_;
  SendQueue& sq_;
  /// How many frames of the oldest WQE have been sent.
  std::uint32_t frames_sent_ = 0;
};

}  // namespace rocemu::transport
