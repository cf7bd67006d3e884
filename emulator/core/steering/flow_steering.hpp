// Flow steering at one port. It stands in front of the RoCE parser, and hands frames to raw packet QPs.
#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "emulator/core/steering/rule_classifier.hpp"
#include "emulator/core/transport/local_port.hpp"

namespace rocemu::steering {

class FlowSteering {
 public:
  explicit FlowSteering(transport::LocalPort& port) : port_{port} {}

  /// The rule must stay where it is until it is removed. Throws if the link cannot deliver raw
  /// frames.
  void add(FlowRule& rule);
  void remove(const FlowRule& rule);
  bool has_rules() const { return !classifier_.is_empty(); }
  bool has_sniffers() const { return !classifier_.sniffers().empty(); }
  /// At most `most` of the QP's rules, oldest first.
  std::vector<const FlowRule*> rules_of(wire::Qpn qpn, std::size_t most) const;

  /// Takes one burst of any content. Returns the port's RoCE frames that no rule has trapped, which stay
  /// valid until the next call.
  std::span<const Bytes> steer(std::span<const Bytes> frames);
  /// Shows one burst that the port sends to the sniffers.
  void sniff_departures(std::span<const MutableBytes> frames);
  /// The QP of the rule that would trap the frame, or zero.
  wire::Qpn receiver_of(const wire::FrameLayout& layout) const;

 private:
  bool is_own_roce(const wire::FrameLayout& layout) const;
  /// Appends the rules that act on an arriving frame. True if the frame goes on to the RoCE parser.
  bool classify(const wire::FrameLayout& layout, RuleClassifier::Rules& rules) const;
  void apply(const RuleClassifier::Rules& rules, const wire::FrameLayout& layout);
  void deliver();

  transport::LocalPort& port_;
  RuleClassifier classifier_;
  /// The key is a rule's QP number and serial.
  std::map<std::pair<wire::Qpn, std::uint64_t>, const FlowRule*> by_qp_;

  // These are kept between bursts only for their memory.
  RuleClassifier::Rules matched_;
  std::vector<Bytes> passed_;
  /// The frames that wait to be placed, and the QP of each.
  std::vector<transport::SteeredFrame> steered_;
  std::vector<transport::QueuePair*> receivers_;
};

}  // namespace rocemu::steering
