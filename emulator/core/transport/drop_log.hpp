// Why a port has lately dropped packets, by where they came from and which QP they were for.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "emulator/core/transport/rejection.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

/// All the packets of one flow that were dropped for one reason.
struct Drop {
  Counter reason{};
  wire::IpAddress source{};
  wire::IpAddress destination{};
  /// These four describe the last of the packets.
  wire::TransportHeaders headers{};
  std::uint32_t payload_size = 0;
  std::uint32_t ip_size = 0;
  std::optional<wire::VlanTag> vlan{};
  /// The QP's own Q_Key, P_Key or state, or the link's MTU, where that is the reason.
  std::uint32_t own_value = 0;
  std::optional<Rejection> rejection{};
  std::uint64_t packets = 0;
  Time last_time{};
  /// When the last few were dropped, in no order.
  std::array<Time, 16> times{};

  /// A key that orders drops by how often they have happened since `start`.
  std::pair<std::ptrdiff_t, Time> weight_since(Time start) const {
    return {std::ranges::count_if(times, [&](Time time) { return time >= start; }), std::ranges::min(times)};
  }
};

/// Frames of which nothing is known but why they were dropped.
struct UnreadFrames {
  std::uint64_t frames = 0;
  Time last_time{};
};

class DropLog {
 public:
  void note_unread(Counter reason, std::uint64_t frames, Time now) {
    if (frames == 0 || reason == Counter::kDropNotRoce) return;
    unread_[reason] = {unread_[reason].frames + frames, now};
  }
  const std::map<Counter, UnreadFrames>& unread() const { return unread_; }

  Drop& note(Counter reason, const wire::Packet& packet, Time now) {
    if (recent_.size() == kGeneration) older_ = std::exchange(recent_, {});
    const Key key{packet.headers.bth.dest_qp, packet.route.source, packet.route.destination, reason};
    if (auto known = older_.extract(key)) recent_.insert(std::move(known));
    Drop& drop = recent_[key];
    drop = {.reason = reason,
            .source = packet.route.source,
            .destination = packet.route.destination,
            .headers = packet.headers,
            .payload_size = static_cast<std::uint32_t>(packet.payload.size()),
            .ip_size = static_cast<std::uint32_t>(packet.covered.size() + wire::kIcrcSize),
            .vlan = packet.route.vlan,
            .rejection = drop.rejection,
            .packets = drop.packets + 1,
            .last_time = now,
            .times = drop.times};
    if (drop.packets == 1) drop.times.fill(Time::min());
    drop.times[drop.packets % drop.times.size()] = now;
    return drop;
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Drops* drops : {&older_, &recent_}) {
      for (const auto& [key, drop] : *drops) visit(drop);
    }
  }

  /// Visits the drops between two addresses for one QP.
  template <typename Visit>
  void for_each(const wire::IpAddress& source, const wire::IpAddress& destination, wire::Qpn qpn,
                Visit visit) const {
    for (const Drops* drops : {&older_, &recent_}) {
      for (auto next = drops->lower_bound({qpn, source, destination, {}});
           next != drops->end() && next->first == Key{qpn, source, destination, next->second.reason}; ++next)
        visit(next->second);
    }
  }

 private:
  using Key = std::tuple<wire::Qpn, wire::IpAddress, wire::IpAddress, Counter>;
  using Drops = std::map<Key, Drop>;
  /// Whatever has not recurred for two generations is forgotten.
  static constexpr std::size_t kGeneration = 512;

  Drops recent_;
  Drops older_;
  std::map<Counter, UnreadFrames> unread_;
};

}  // namespace rocemu::transport
