// The neighbour cache: the next hop's MAC address for each destination in use, and the probes that refresh
// it.
#pragma once

#include <map>
#include <utility>

#include "emulator/daemon/netdev/ip_layer.hpp"
#include "wire/route.hpp"

namespace rocemu::netdev {

/// An address is kept while it is in use, even if its owner stops answering. So a cable that comes back
/// carries traffic at once, and giving up is left to the transports' retries.
class Neighbours {
 public:
  struct Answer {
    wire::Reachability reach{};
    wire::MacAddress mac{};
  };

  explicit Neighbours(IpLayer& layer) : layer_{layer} {}

  /// Starts to resolve the next hop, if it is not known.
  Answer find(const wire::IpAddress& destination, const wire::IpAddress& source);
  /// Ignores a neighbour that nobody has asked for.
  void learn(const wire::IpAddress& neighbour, const wire::MacAddress& mac);
  /// Forgets all routes, and probes every known neighbour again.
  void revalidate_all();

  void tick(Time now);
  Time next_deadline() const { return deadline_; }
  /// Whether a `kResolving` may have turned into something else since the last call.
  bool take_changes() { return std::exchange(has_changes_, false); }

 private:
  struct Entry {
    std::optional<wire::MacAddress> mac;
    /// The local address that last needed this neighbour.
    wire::IpAddress source;
    /// The number of probes since the last answer.
    unsigned asked = 0;
    bool has_failed = false;
    bool is_used = true;
    /// `kNever` until the next tick, since `find` and `learn` do not know the time.
    Time due = kNever;
  };

  void ask(const wire::IpAddress& neighbour, Entry& entry);
  void schedule(Entry& entry);
  /// Returns false if the entry is to be forgotten.
  bool renew(const wire::IpAddress& neighbour, Entry& entry);

  IpLayer& layer_;
  /// The next hop for each pair of destination and source.
  std::map<std::pair<wire::IpAddress, wire::IpAddress>, std::optional<wire::IpAddress>> next_hops_;
  std::map<wire::IpAddress, Entry> entries_;
  Time deadline_ = kNever;
  bool has_changes_ = false;
};

}  // namespace rocemu::netdev
