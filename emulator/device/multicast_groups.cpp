#include "emulator/device/multicast_groups.hpp"

#include "emulator/abi/limits.hpp"
#include "emulator/abi/refusal.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

void MulticastGroups::attach(wire::Qpn qpn, const wire::IpAddress& group) {
  if (!group.is_multicast()) throw abi::Refusal{EINVAL, fmt::format("gid {} is no multicast address", group)};
  const std::span<const wire::Qpn> members = members_of(group);
  if (std::ranges::find(members, qpn) != members.end()) return;
  if (members.empty() && members_.size() == abi::kMaxGroups)
    throw abi::Refusal{ENOMEM, fmt::format("the device has reached its limit of {} groups", abi::kMaxGroups)};
  if (members.size() == abi::kMaxGroupMembers)
    throw abi::Refusal{ENOMEM,
                       fmt::format("{} has reached its limit of {} QPs", group, abi::kMaxGroupMembers)};
  members_[group].push_back(qpn);
  groups_of_[qpn].insert(group);
}

void MulticastGroups::detach(wire::Qpn qpn, const wire::IpAddress& group) {
  const auto members = members_.find(group);
  if (members == members_.end() || std::erase(members->second, qpn) == 0)
    throw abi::Refusal{EINVAL, fmt::format("the QP is not attached to {}", group)};
  if (members->second.empty()) members_.erase(members);
  std::set<wire::IpAddress>& groups = groups_of_.at(qpn);
  groups.erase(group);
  if (groups.empty()) groups_of_.erase(qpn);
}

void MulticastGroups::detach_from_all(wire::Qpn qpn) {
  while (is_attached(qpn)) detach(qpn, wire::IpAddress{*groups_of_.at(qpn).begin()});
}

std::span<const wire::Qpn> MulticastGroups::members_of(const wire::IpAddress& group) const {
  const auto found = members_.find(group);
  if (found == members_.end()) return {};
  return found->second;
}

}  // namespace rocemu::device
