// Finds the flow rules of one port that act on a frame.
#pragma once

#include <boost/container_hash/hash.hpp>
#include <map>
#include <unordered_map>
#include <vector>

#include "emulator/core/steering/flow_rule.hpp"

namespace rocemu::steering {

/// Normal rules with the same mask share a hash table, so a frame costs one lookup for each distinct mask,
/// however many rules there are.
class RuleClassifier {
 public:
  using Rules = std::vector<FlowRule*>;

  /// The rule must stay where it is until it is removed.
  void add(FlowRule& rule);
  void remove(const FlowRule& rule);
  bool is_empty() const { return size_ == 0; }

  const Rules& sniffers() const { return sniffers_; }
  /// Appends the normal rules that act on the frame. True if one of them traps it.
  bool add_normal_rules(const wire::FrameLayout& layout, Rules& found) const;
  /// Appends the rules for a frame that nothing else has taken.
  void add_default_rules(const wire::FrameLayout& layout, Rules& found) const;

 private:
  using Words = SteeringKey::Words;

  Rules& list_for(const FlowRule& rule);

  std::map<Words, std::unordered_map<Words, Rules, boost::hash<Words>>> normal_by_mask_;
  Rules all_defaults_;
  Rules multicast_defaults_;
  Rules sniffers_;
  std::size_t size_ = 0;
  std::uint64_t last_serial_ = 0;
};

}  // namespace rocemu::steering
