// The model of UC and UD: a message may be lost or doubled, but what arrives is whole, and once the link
// is clean a message does arrive.
#include "tests/simulator/flow.hpp"

namespace rocemu::test {
namespace {

class UnreliableFlow final : public Flow {
 public:
  explicit UnreliableFlow(const FlowSetup& setup)
      : setup_{setup},
        header_size_{setup.from.qp.type == abi::QpType::kUd ? 40U : 0U},
        largest_{header_size_ > 0 ? wire::kMaxMtu : std::min(8 * setup.mtu, 12'000U)} {
    for (std::uint32_t left = setup.rng.between(1, kMemoryBudget / largest_ / 2);
         left > 0 && messages_.size() < kMostMessages; --left) {
      const std::uint32_t length = setup.draw_length(largest_);
      messages_.push_back({setup.from.allocate_scattered(length, setup.rng), length});
    }
    for (std::uint32_t tag = 0; tag < kReceives; ++tag) {
      const Range buffer = setup.to.allocate(header_size_ + largest_);
      buffers_.push_back({buffer.address, header_size_ + largest_, setup.to.mr.key});
      setup.to.qp.receives.post(tag, {&buffers_.back(), 1});
    }
  }

  // The last message is held back as the proof that the flow has recovered.
  void act(bool healed) override {
    for (; posted_ < messages_.size() - (healed ? 0 : 1) && setup_.rng.percent(70); ++posted_) {
      const abi::SendWqeHeader request{.opcode = abi::SendOpcode::kSendWithImmediate,
                                       .flags = {abi::SendFlag::kSignalled},
                                       .immediate = posted_,
                                       .remote_qpn = raw(setup_.to.qp.qpn),
                                       .remote_qkey = kSimulatedQkey,
                                       .destination = Host::path_to(setup_.to.station, setup_.ipv6)};
      setup_.from.host.post_send(setup_.from.qp, request, std::as_bytes(std::span{messages_[posted_].sges}));
    }
  }

  void on_send_completion(const abi::Cqe& completion) override {
    insist(completion.tag == completed_++, "sends complete once, and in order");
  }

  void on_receive_completion(const abi::Cqe& completion) override {
    if (completion.status != abi::WcStatus::kSuccess) return;
    const Message& message = messages_.at(completion.immediate);
    const abi::Sge& buffer = buffers_.at(completion.tag);
    const Bytes arrived =
        setup_.to.host.memory.at({buffer.address + header_size_, completion.byte_length - header_size_});
    insist(std::ranges::equal(arrived, setup_.from.gather(message.sges, message.length)),
           "what arrives is a whole message");
    last_arrived_ |= &message == &messages_.back();
    setup_.to.qp.receives.post(completion.tag, {&buffer, 1});
  }

  bool is_finished() const override { return completed_ == messages_.size() && last_arrived_; }

  void settle(MutableBytes /*sender_memory*/, MutableBytes receiver_memory) override {
    insist(completed_ == posted_, "all posted work completes");
    for (const abi::Sge& buffer : buffers_) {
      copy_bytes(setup_.to.host.memory.at({buffer.address, buffer.length}),
                 receiver_memory.subspan(buffer.address));
    }
  }

 private:
  /// One burst may bring every message, so there is a receive for each.
  static constexpr std::uint32_t kMostMessages = 14;
  static constexpr std::uint32_t kReceives = kMostMessages;

  struct Message {
    std::vector<abi::Sge> sges;
    std::uint32_t length = 0;
  };

  FlowSetup setup_;
  std::uint32_t header_size_;
  std::uint32_t largest_;
  std::vector<Message> messages_;
  std::vector<abi::Sge> buffers_;
  std::uint32_t posted_ = 0;
  std::uint32_t completed_ = 0;
  bool last_arrived_ = false;
};

}  // namespace

std::unique_ptr<Flow> make_unreliable_flow(const FlowSetup& setup) {
  return std::make_unique<UnreliableFlow>(setup);
}

}  // namespace rocemu::test
