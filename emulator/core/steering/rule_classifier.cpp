#include "emulator/core/steering/rule_classifier.hpp"

#include <algorithm>
#include <functional>
#include <tuple>

namespace rocemu::steering {

RuleClassifier::Rules& RuleClassifier::list_for(const FlowRule& rule) {
  switch (rule.type) {
    case abi::FlowType::kAllDefault: return all_defaults_;
    case abi::FlowType::kMulticastDefault: return multicast_defaults_;
    case abi::FlowType::kSniffer: return sniffers_;
    case abi::FlowType::kNormal: break;
  }
  return normal_by_mask_[rule.match.mask.words()][rule.match.value.words()];
}

void RuleClassifier::add(FlowRule& rule) {
  list_for(rule).push_back(&rule);
  rule.serial = ++last_serial_;
  ++size_;
}

void RuleClassifier::remove(const FlowRule& rule) {
  Rules& list = list_for(rule);
  size_ -= std::erase(list, &rule);
  if (rule.type != abi::FlowType::kNormal || !list.empty()) return;
  const auto group = normal_by_mask_.find(rule.match.mask.words());
  group->second.erase(rule.match.value.words());
  if (group->second.empty()) normal_by_mask_.erase(group);
}

bool RuleClassifier::add_normal_rules(const wire::FrameLayout& layout, Rules& found) const {
  if (normal_by_mask_.empty()) return false;
  const std::ptrdiff_t first = std::ssize(found);
  const Words key = SteeringKey::of(layout).words();
  for (const auto& [mask, by_value] : normal_by_mask_) {
    Words masked{};
    std::ranges::transform(key, mask, masked.begin(), std::bit_and{});
    if (const auto rules = by_value.find(masked); rules != by_value.end())
      found.insert(found.end(), rules->second.begin(), rules->second.end());
  }

  std::ranges::sort(found.begin() + first, found.end(), {}, [](const FlowRule* rule) {
    return std::tuple{rule->priority, rule->traps, rule->serial};
  });
  const auto trap = std::ranges::find_if(found.begin() + first, found.end(), &FlowRule::traps);
  if (trap == found.end()) return false;
  // Rules that are equal each get a copy, which is how several programs receive one multicast group.
  const auto comes_too_late = [winner = *trap](const FlowRule* rule) {
    return rule->priority != winner->priority || rule->match.mask.words() != winner->match.mask.words();
  };
  found.erase(std::remove_if(trap, found.end(), comes_too_late), found.end());
  return true;
}

void RuleClassifier::add_default_rules(const wire::FrameLayout& layout, Rules& found) const {
  if (layout.destination_mac().is_multicast())
    found.insert(found.end(), multicast_defaults_.begin(), multicast_defaults_.end());
  found.insert(found.end(), all_defaults_.begin(), all_defaults_.end());
}

}  // namespace rocemu::steering
