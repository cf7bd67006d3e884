// Finds a cm_id by a number that its peer chose: a communication ID or a QP number.
#pragma once

#include <map>
#include <memory>
#include <utility>

#include "wire/address.hpp"

namespace rocemu::cm {

/// Peers are told apart by IP address and not by the GUID that they claim, so that one cannot speak for
/// another.
template <typename Number, typename Value>
class PeerIndex {
  using Key = std::pair<wire::IpAddress, Number>;
  using Map = std::map<Key, Value*>;

  struct Erase {
    Map* map = nullptr;
    void operator()(const Key* key) const { map->erase(Key{*key}); }
  };

 public:
  /// Destroying this removes the entry from the index.
  using Entry = std::unique_ptr<const Key, Erase>;

  /// Returns an empty entry if the peer's number is already listed.
  Entry add(const wire::IpAddress& peer, Number number, Value& value) {
    const auto [where, is_new] = map_.emplace(Key{peer, number}, &value);
    return Entry{is_new ? &where->first : nullptr, Erase{&map_}};
  }

  Value* find(const wire::IpAddress& peer, Number number) const {
    const auto found = map_.find({peer, number});
    return found != map_.end() ? found->second : nullptr;
  }

 private:
  Map map_;
};

}  // namespace rocemu::cm
