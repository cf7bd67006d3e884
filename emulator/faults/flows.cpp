#include "emulator/faults/flows.hpp"

#include "wire/mixer.hpp"

namespace rocemu::faults {
namespace {

constexpr std::size_t kMostFlows = 1 << 16;
constexpr std::size_t kMostRepeats = 1024;

}  // namespace

std::uint64_t Flows::Trail::attempt_at(std::int64_t position) {
  if (position > highest) {
    highest = position;
    return 0;
  }
  if (repeats.size() == kMostRepeats) {
    repeats.clear();
    ++generation;
  }
  return std::uint64_t{generation} << 32U | ++repeats[position];
}

Flows::Identity Flows::identify(const wire::Packet& packet, const Station& from, const Station& to) {
  if (flows_.size() == kMostFlows) {
    flows_.clear();
    flow_counts_.clear();
    ++generation_;
  }
  const bool is_response = packet.opcode().is_response();
  const Station& requester = is_response ? to : from;
  const Station& responder = is_response ? from : to;
  const Hosts hosts{requester.address, responder.address};
  const auto [entry, is_new] = flows_.try_emplace({hosts, requester.qpn, responder.qpn});
  Flow& flow = entry->second;
  if (is_new) {
    flow = {.hash = wire::Mixer{}
                        .add(hosts.first)
                        .add(hosts.second)
                        .add(flow_counts_[hosts]++)
                        .add(generation_)
                        .hash(),
            .origin = packet.psn()};
  }
  const std::uint64_t direction = wire::Mixer{}.add(flow.hash).add(is_response ? 1 : 0).hash();
  Trail& trail = flow.trails.at(is_response ? 1 : 0);
  const wire::Psn highest = flow.origin + static_cast<std::uint64_t>(trail.highest);
  const std::int64_t position = packet.psn().is_behind(highest) ? trail.highest - highest.since(packet.psn())
                                                                : trail.highest + packet.psn().since(highest);
  return {.flow = direction,
          .packet = wire::Mixer{}
                        .add(direction)
                        .add(static_cast<std::uint64_t>(position))
                        .add(trail.attempt_at(position))
                        .hash()};
}

}  // namespace rocemu::faults
