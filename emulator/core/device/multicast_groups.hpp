// Which UD QPs receive which multicast addresses.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "emulator/abi/limits.hpp"
#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::device {

class MulticastGroups {
 public:
  using Members = std::map<wire::IpAddress, std::vector<wire::Qpn>>;

  /// Called when a group gets its first member and when it loses its last. It may throw to refuse the first.
  using OnMembership = std::function<void(const wire::IpAddress& group, bool has_members)>;

  explicit MulticastGroups(const abi::Limits& limits) : limits_{limits} {}

  void add_listener(OnMembership listener) { listeners_.push_back(std::move(listener)); }

  // `attach` and `detach` throw `ErrnoError`. Attaching twice is the same as once.
  void attach(wire::Qpn qpn, const wire::IpAddress& group);
  void detach(wire::Qpn qpn, const wire::IpAddress& group);
  void detach_from_all(wire::Qpn qpn);

  bool is_attached(wire::Qpn qpn) const { return groups_of_.contains(qpn); }
  std::span<const wire::Qpn> members_of(const wire::IpAddress& group) const;
  const Members& all() const { return members_; }

 private:
  /// False if the QP was no member.
  bool remove(wire::Qpn qpn, wire::IpAddress group);

  void announce_first_member(const wire::IpAddress& group) const;

  const abi::Limits& limits_;
  std::vector<OnMembership> listeners_;
  Members members_;
  std::map<wire::Qpn, std::set<wire::IpAddress>> groups_of_;
};

}  // namespace rocemu::device
