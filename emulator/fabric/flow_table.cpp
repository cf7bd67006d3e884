#include "emulator/fabric/flow_table.hpp"

#include "wire/hasher.hpp"

namespace rocemu::fabric {
namespace {

constexpr std::uint32_t kNoRank = UINT32_MAX;
constexpr std::size_t kMostRepeats = 1024;

}  // namespace

std::uint64_t FlowTable::History::attempt_at(std::int64_t position) {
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

FlowTable::Identity FlowTable::identify(const wire::Packet& packet, const Endpoint& from, const Endpoint& to,
                                        wire::Psn first_psn) {
  if (flows_.size() == kMostFlows) {
    flows_.clear();
    flow_counts_.clear();
    ++generation_;
  }
  const bool is_response = packet.opcode().is_response();
  const Endpoint& requester = is_response ? to : from;
  const Endpoint& responder = is_response ? from : to;
  const Hosts hosts{requester.address, responder.address};
  const auto [entry, is_new] = flows_.try_emplace({hosts, requester.qpn, responder.qpn, first_psn.raw()});
  Flow& flow = entry->second;
  if (is_new) {
    wire::Hasher ends;
    for (const Endpoint* end : {&requester, &responder})
      ends.add(end->address).add(end->qp_rank.value_or(kNoRank));
    const std::uint64_t earlier = flow_counts_[ends.hash()]++;
    flow = {.hash = ends.add(earlier).add(generation_).hash(), .origin = packet.psn()};
  }

  const std::uint64_t direction = wire::Hasher{}.add(flow.hash).add(is_response ? 1 : 0).hash();
  History& history = flow.histories.at(is_response ? 1 : 0);
  const wire::Psn highest = flow.origin + static_cast<std::uint64_t>(history.highest);
  const std::int64_t position = packet.psn().is_behind(highest)
                                    ? history.highest - highest.since(packet.psn())
                                    : history.highest + packet.psn().since(highest);
  return {.flow = direction,
          .packet = wire::Hasher{}
                        .add(direction)
                        .add(static_cast<std::uint64_t>(position))
                        .add(history.attempt_at(position))
                        .hash()};
}

}  // namespace rocemu::fabric
