#include "emulator/core/steering/flow_steering.hpp"

#include <algorithm>

#include "wire/ip_headers.hpp"

namespace rocemu::steering {

using transport::Counter;

void FlowSteering::add(FlowRule& rule) {
  if (!has_rules() && port_.set_promiscuous) port_.set_promiscuous(true);
  classifier_.add(rule);
  by_qp_.emplace(std::pair{rule.qp->context().qpn, rule.serial}, &rule);
}

void FlowSteering::remove(const FlowRule& rule) {
  by_qp_.erase({rule.qp->context().qpn, rule.serial});
  classifier_.remove(rule);
  if (!has_rules() && port_.set_promiscuous) port_.set_promiscuous(false);
}

std::vector<const FlowRule*> FlowSteering::rules_of(wire::Qpn qpn, std::size_t most) const {
  std::vector<const FlowRule*> rules;
  for (auto next = by_qp_.lower_bound({qpn, 0});
       next != by_qp_.end() && next->first.first == qpn && rules.size() < most; ++next)
    rules.push_back(next->second);
  return rules;
}

std::span<const Bytes> FlowSteering::steer(std::span<const Bytes> frames) {
  passed_.clear();
  for (const Bytes frame : frames) {
    const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame);
    if (!layout) {
      port_.counters.add(Counter::kDropTruncated);
    } else if (!is_own_roce(*layout) &&
               frame.size() > wire::ethernet_size_of_own_frame(frame) + port_.ethernet_mtu()) {
      port_.drop_frame(Counter::kDropTooLarge, frame);
    } else {
      matched_ = classifier_.sniffers();
      if (classify(*layout, matched_))
        passed_.push_back(frame);
      else if (matched_.empty())
        port_.drop_frame(Counter::kDropNoFlowRule, frame);
      apply(matched_, *layout);
    }
  }
  deliver();
  return passed_;
}

void FlowSteering::sniff_departures(std::span<const MutableBytes> frames) {
  for (const Bytes frame : frames) {
    if (const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame))
      apply(classifier_.sniffers(), *layout);
  }
  deliver();
}

wire::Qpn FlowSteering::receiver_of(const wire::FrameLayout& layout) const {
  RuleClassifier::Rules rules;
  classify(layout, rules);
  const auto trap = std::ranges::find_if(rules, &FlowRule::traps);
  return trap != rules.end() ? (*trap)->qp->context().qpn : wire::Qpn{};
}

bool FlowSteering::is_own_roce(const wire::FrameLayout& layout) const {
  return layout.is_roce() &&
         (layout.destination_mac() == port_.mac || layout.destination_mac().is_multicast());
}

// A default rule gets what is steered to no QP, and the port's RoCE packets name their QPs themselves.
bool FlowSteering::classify(const wire::FrameLayout& layout, RuleClassifier::Rules& rules) const {
  if (classifier_.add_normal_rules(layout, rules)) return false;
  if (is_own_roce(layout)) return true;
  classifier_.add_default_rules(layout, rules);
  return false;
}

void FlowSteering::apply(const RuleClassifier::Rules& rules, const wire::FrameLayout& layout) {
  const std::ptrdiff_t first = std::ssize(receivers_);
  for (FlowRule* rule : rules) {
    ++rule->hits;
    if (rule->counters != nullptr) {
      ++rule->counters->packets;
      rule->counters->bytes += layout.frame.size();
    }
    if (rule->drops) {
      port_.drop_frame(Counter::kDropByFlowRule, layout.frame, rule->qp->context().qpn);
      continue;
    }
    // A QP gets one copy, however many of its rules match.
    transport::QueuePair* receiver = rule->rss != nullptr ? &rule->rss->wq_for(layout) : rule->qp;
    if (std::find(receivers_.begin() + first, receivers_.end(), receiver) != receivers_.end()) continue;
    receivers_.push_back(receiver);
    steered_.push_back({.layout = layout, .flow_tag = rule->tag.value_or(0)});
  }
}

// Consecutive frames for one QP are placed with one memory access.
void FlowSteering::deliver() {
  for (std::size_t first = 0, end = 0; first < steered_.size(); first = end) {
    while (end < steered_.size() && receivers_[end] == receivers_[first]) ++end;
    receivers_[first]->receive(std::span{steered_}.first(end).subspan(first), port_);
  }
  steered_.clear();
  receivers_.clear();
}

}  // namespace rocemu::steering
