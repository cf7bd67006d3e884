#include "emulator/core/device/multicast_groups.hpp"

#include "emulator/abi/errno_error.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

void MulticastGroups::attach(wire::Qpn qpn, const wire::IpAddress& group) {
  if (!group.is_multicast())
    throw abi::ErrnoError{EINVAL, fmt::format("gid {} is not a multicast address", group)};
  const std::span<const wire::Qpn> members = members_of(group);
  if (std::ranges::find(members, qpn) != members.end()) return;
  if (members.empty() && members_.size() == limits_.max_mcast_grp)
    throw abi::ErrnoError{
        ENOMEM, fmt::format("the device has reached its limit of {} groups", limits_.max_mcast_grp)};
  if (members.size() == limits_.max_mcast_qp_attach)
    throw abi::ErrnoError{
        ENOMEM, fmt::format("{} has reached its limit of {} QPs", group, limits_.max_mcast_qp_attach)};
  if (members.empty()) announce_first_member(group);
  members_[group].push_back(qpn);
  groups_of_[qpn].insert(group);
}

void MulticastGroups::announce_first_member(const wire::IpAddress& group) const {
  std::size_t notified = 0;
  try {
    for (; notified < listeners_.size(); ++notified) listeners_[notified](group, true);
  } catch (...) {
    while (notified > 0) listeners_[--notified](group, false);
    throw;
  }
}

void MulticastGroups::detach(wire::Qpn qpn, const wire::IpAddress& group) {
  if (!remove(qpn, group)) throw abi::ErrnoError{EINVAL, fmt::format("the QP is not attached to {}", group)};
}

void MulticastGroups::detach_from_all(wire::Qpn qpn) {
  while (is_attached(qpn)) remove(qpn, *groups_of_[qpn].begin());
}

bool MulticastGroups::remove(wire::Qpn qpn, wire::IpAddress group) {
  const auto members = members_.find(group);
  if (members == members_.end() || std::erase(members->second, qpn) == 0) return false;
  std::set<wire::IpAddress>& groups = groups_of_[qpn];
  groups.erase(group);
  if (groups.empty()) groups_of_.erase(qpn);
  if (!members->second.empty()) return true;
  members_.erase(members);
  for (const OnMembership& listener : listeners_) listener(group, false);
  return true;
}

std::span<const wire::Qpn> MulticastGroups::members_of(const wire::IpAddress& group) const {
  const auto found = members_.find(group);
  if (found == members_.end()) return {};
  return found->second;
}

}  // namespace rocemu::device
