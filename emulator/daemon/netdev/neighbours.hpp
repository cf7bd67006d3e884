// The MAC address that leads to each destination in use, and the asking that keeps it true.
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

  /// Starts asking, if that is needed.
  Answer find(const wire::IpAddress& destination, const wire::IpAddress& source);
  /// Ignores a neighbour that nobody has asked for.
  void learn(const wire::IpAddress& neighbour, const wire::MacAddress& mac);
  /// Routes are looked up anew, and known neighbours asked again.
  void doubt_all();

  void tick(Time now);
  Time next_deadline() const { return deadline_; }
  /// Whether a `kResolving` may have turned into something else since the last call.
  bool take_news() { return std::exchange(has_news_, false); }

 private:
  struct Entry {
    std::optional<wire::MacAddress> mac;
    /// The last to have needed it.
    wire::IpAddress source;
    /// Questions since the last answer.
    unsigned asked = 0;
    bool has_failed = false;
    bool is_used = true;
    /// `kNever` until the next tick, since `find` and `learn` do not know the time.
    Time due = kNever;
  };

  void ask(const wire::IpAddress& neighbour, Entry& entry);
  void schedule(Entry& entry);
  /// False if the entry is to be forgotten.
  bool renew(const wire::IpAddress& neighbour, Entry& entry);

  IpLayer& layer_;
  /// By destination and source.
  std::map<std::pair<wire::IpAddress, wire::IpAddress>, std::optional<wire::IpAddress>> next_hops_;
  std::map<wire::IpAddress, Entry> entries_;
  Time deadline_ = kNever;
  bool has_news_ = false;
};

}  // namespace rocemu::netdev
