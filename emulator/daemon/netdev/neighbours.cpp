#include "emulator/daemon/netdev/neighbours.hpp"

namespace rocemu::netdev {
namespace {

using namespace std::chrono_literals;

/// The probes take three seconds in all, as on Linux.
constexpr unsigned kMostProbes = 6;
constexpr Time kProbeInterval = 500ms;
/// A failure is kept long enough for waiting clients to see it, and briefly enough not to outlast its cause.
constexpr Time kFailureLifetime = 200ms;
constexpr Time kRefreshInterval = 30s;
/// Peers choose the addresses that we answer, so they must not choose how many we remember.
constexpr std::size_t kMaxEntries = 16384;

}  // namespace

Neighbours::Answer Neighbours::find(const wire::IpAddress& destination, const wire::IpAddress& source) {
  auto route = next_hops_.find({destination, source});
  if (route == next_hops_.end()) {
    if (next_hops_.size() == kMaxEntries) next_hops_.clear();
    route = next_hops_.emplace(std::pair{destination, source}, layer_.next_hop(destination, source)).first;
  }
  const std::optional<wire::IpAddress> hop = route->second;
  if (!hop || (entries_.size() == kMaxEntries && !entries_.contains(*hop)))
    return {wire::Reachability::kUnreachable};

  const auto [found, is_new] = entries_.try_emplace(*hop);
  Entry& entry = found->second;
  entry.source = source;
  if (is_new) ask(*hop, entry);
  entry.is_used = true;
  if (entry.mac) return {wire::Reachability::kReachable, *entry.mac};
  return {entry.has_failed ? wire::Reachability::kUnreachable : wire::Reachability::kResolving};
}

void Neighbours::learn(const wire::IpAddress& neighbour, const wire::MacAddress& mac) {
  const auto found = entries_.find(neighbour);
  if (found == entries_.end() || mac.is_multicast()) return;
  Entry& entry = found->second;
  has_changes_ |= !entry.mac;
  entry.mac = mac;
  entry.has_failed = false;
  if (std::exchange(entry.asked, 0) > 0) schedule(entry);
}

void Neighbours::revalidate_all() {
  next_hops_.clear();
  has_changes_ = true;
  for (auto& [neighbour, entry] : entries_) {
    // A neighbour that is being probed is left alone, or a busy routing table would keep it from ever
    // failing.
    if (entry.mac && entry.asked == 0) ask(neighbour, entry);
  }
}

void Neighbours::ask(const wire::IpAddress& neighbour, Entry& entry) {
  ++entry.asked;
  schedule(entry);
  layer_.solicit(neighbour, entry.source);
}

void Neighbours::schedule(Entry& entry) {
  entry.due = kNever;
  deadline_ = {};
}

bool Neighbours::renew(const wire::IpAddress& neighbour, Entry& entry) {
  if (entry.has_failed || (entry.asked == 0 && !std::exchange(entry.is_used, false))) return false;
  if (entry.asked < kMostProbes) {
    ask(neighbour, entry);
  } else {
    entry.asked = 0;
    entry.has_failed = !entry.mac;
    has_changes_ |= entry.has_failed;
    schedule(entry);
  }
  return true;
}

void Neighbours::tick(Time now) {
  if (now < deadline_) return;
  Time earliest = kNever;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto current = next++;
    Entry& entry = current->second;
    if (entry.due <= now && !renew(current->first, entry)) {
      entries_.erase(current);
      continue;
    }
    if (entry.due == kNever) {
      const Time wait = entry.asked > 0 ? kProbeInterval : kRefreshInterval;
      entry.due = now + (entry.has_failed ? kFailureLifetime : wait);
    }
    earliest = std::min(earliest, entry.due);
  }
  deadline_ = earliest;
}

}  // namespace rocemu::netdev
