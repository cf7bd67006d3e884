#include "emulator/fabric/flow_table.hpp"

#include "wire/hasher.hpp"

namespace rocemu::fabric {
namespace {

constexpr std::uint32_t kNoRank = UINT32_MAX;
constexpr std::size_t kMostRepeats = 1024;

}  // namespace

void FlowTable::Flow::note(wire::Psn psn) {
  const wire::Psn highest = origin_ + static_cast<std::uint64_t>(highest_);
  position_ = psn.is_behind(highest) ? highest_ - highest.since(psn) : highest_ + psn.since(highest);
  if (position_ > highest_) {
    highest_ = position_;
    attempt_ = 0;
    return;
  }
  if (repeats_.size() == kMostRepeats) {
    repeats_.clear();
    ++generation_;
  }
  attempt_ = std::uint64_t{generation_} << 32U | ++repeats_[position_];
}

FlowTable::Identity FlowTable::Flow::identity() const {
  return {
      .flow = hash_,
      .packet = wire::Hasher{}.add(hash_).add(static_cast<std::uint64_t>(position_)).add(attempt_).hash()};
}

FlowTable::Flow& FlowTable::flow_of(const wire::Packet& packet, const Endpoint& from, const Endpoint& to,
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
  std::array<Flow, 2>& flows = entry->second;
  if (is_new) {
    wire::Hasher ends;
    for (const Endpoint* end : {&requester, &responder})
      ends.add(end->address).add(end->qp_rank.value_or(kNoRank));
    const std::uint64_t earlier = flow_counts_[ends.hash()]++;
    const std::uint64_t connection = ends.add(earlier).add(generation_).hash();
    for (std::size_t way = 0; way < flows.size(); ++way) {
      flows.at(way).hash_ = wire::Hasher{}.add(connection).add(way).hash();
      flows.at(way).origin_ = packet.psn();
    }
  }
  return flows.at(is_response ? 1 : 0);
}

}  // namespace rocemu::fabric
