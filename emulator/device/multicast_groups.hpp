// Which UD QPs receive which multicast addresses.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::device {

class MulticastGroups {
 public:
  using Members = std::map<wire::IpAddress, std::vector<wire::Qpn>>;

  // Both throw a refusal. Attaching twice is the same as once.
  void attach(wire::Qpn qpn, const wire::IpAddress& group);
  void detach(wire::Qpn qpn, const wire::IpAddress& group);
  void detach_from_all(wire::Qpn qpn);

  bool is_attached(wire::Qpn qpn) const { return groups_of_.contains(qpn); }
  std::span<const wire::Qpn> members_of(const wire::IpAddress& group) const;
  const Members& all() const { return members_; }

 private:
  Members members_;
  std::map<wire::Qpn, std::set<wire::IpAddress>> groups_of_;
};

}  // namespace rocemu::device
