#include "emulator/fabric/rule_set.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "emulator/abi/limits.hpp"
#include "emulator/core/transport/qp_path.hpp"
#include "wire/hasher.hpp"

namespace rocemu::fabric {
namespace {

/// A random number that is evenly spread, even for inputs that differ in one bit.
std::uint64_t draw(std::uint64_t salt, std::uint64_t packet, std::uint64_t purpose) {
  return wire::Hasher{}.add(salt).add(packet).add(purpose).add(0).hash();
}

double as_share(std::uint64_t random) { return static_cast<double>(random >> 11U) * 0x1p-53; }

/// Applies probability, `nth` and `burst` to whatever the rule's selectors match.
bool is_hit(RuleSet::Entry& entry, FlowTable::Identity identity) {
  const FaultRule& rule = entry.rule;
  ++entry.matches;
  // How flows interleave depends on timing, so a random burst stays in one flow to be repeatable.
  const std::uint64_t scope = rule.probability ? identity.flow : 0;
  if (const auto burst = entry.left_in_burst.find(scope); burst != entry.left_in_burst.end()) {
    if (--burst->second == 0) entry.left_in_burst.erase(burst);
  } else {
    const bool starts = rule.probability
                            ? as_share(draw(entry.salt, identity.packet, 0)) < *rule.probability
                            : (!rule.nth && !rule.burst) || entry.matches == rule.nth.value_or(1);
    if (!starts) return false;
    if (entry.left_in_burst.size() == FlowTable::kMostFlows) entry.left_in_burst.clear();
    if (const std::uint64_t left = rule.burst.value_or(1) - 1; left > 0)
      entry.left_in_burst.emplace(scope, left);
  }
  ++entry.hits;
  return true;
}

transport::RejectionCause nak_for(abi::WcStatus status) {
  using enum transport::RejectionCause;
  if (status == abi::WcStatus::kRemoteAccessError) return kForcedAccessError;
  return status == abi::WcStatus::kRemoteInvalidRequest ? kForcedInvalidRequest : kForcedOperationError;
}

void pass_bottleneck(RuleSet::Entry& entry, const RuleSet::FlowAtPort& at, std::size_t frame_size,
                     Impairment& impairment) {
  Bottleneck& link =
      entry.bottlenecks.try_emplace({at.here.device, at.here.port, at.direction}, entry.rule.rate)
          .first->second;
  if (const std::optional<Time> departure =
          link.enqueue(frame_size * impairment.copies, entry.rule.queue_bytes, impairment.due)) {
    impairment.due = *departure;
  } else {
    ++entry.overflows;
    impairment.loss = Impairment::Loss::kQueueFull;
  }
}

void apply(RuleSet::Entry& entry, const RuleSet::FlowAtPort& at, std::size_t frame_size, std::uint64_t random,
           Impairment& impairment) {
  constexpr unsigned kMostCopies = 16;
  const FaultRule& rule = entry.rule;
  switch (rule.action) {
    case Action::kDrop: impairment.loss = Impairment::Loss::kDropped; break;
    case Action::kDuplicate: impairment.copies = std::min(impairment.copies + 1, kMostCopies); break;
    case Action::kReorder: impairment.is_reordered = true; break;
    case Action::kCorrupt: impairment.corruption = random; break;
    case Action::kMark: impairment.is_marked = true; break;
    case Action::kDelay:
      impairment.due +=
          std::max(rule.delay + std::chrono::round<Time>(rule.jitter * ((2 * as_share(random)) - 1)), Time{});
      break;
    case Action::kRate: pass_bottleneck(entry, at, frame_size, impairment); break;
    default: break;
  }
}

/// For the frame that its flow has noted last.
template <typename Selects>
Impairment try_rules(const RuleSet::FlowAtPort& at, std::size_t frame_size, Time now, Selects selects) {
  Impairment impairment{.flow = at.flow->hash(), .due = now};
  for (RuleSet::Entry* entry : at.rules) {
    if (!selects(entry->rule)) continue;
    const FlowTable::Identity identity = at.flow->identity();
    if (is_hit(*entry, identity))
      apply(*entry, at, frame_size, draw(entry->salt, identity.packet, 1), impairment);
    if (impairment.loss != Impairment::Loss::kNone) break;
  }
  return impairment;
}

}  // namespace

void RuleSet::summarise_rules() {
  has_packet_rules_ = std::ranges::any_of(entries_, &FaultRule::acts_on_packets, &Entry::rule);
  has_wqe_rules_ =
      std::ranges::any_of(entries_, [](const Entry& each) { return each.rule.action == Action::kFailWqe; });
  forces_naks_ = has_wqe_rules_ || std::ranges::any_of(entries_, &FaultRule::forces_nak, &Entry::rule);
  if (!has_wqe_rules_) planned_naks_.clear();
}

std::uint32_t RuleSet::add(std::span<const FaultRule> rules) {
  if (entries_.size() + rules.size() > kMostRules)
    throw std::invalid_argument{fmt::format("a daemon has at most {} rules", kMostRules)};
  if (entries_.empty()) {
    for (auto& [device, numbering] : numberings_) numbering.origin = numbering.newest;
  }
  const std::uint32_t first_id = last_id_ + 1;
  for (const FaultRule& rule : rules) {
    // The salt comes from the rule's text, so that other rules do not change which packets it hits.
    wire::Hasher salt;
    for (const char letter : rule.text) salt.add(static_cast<unsigned char>(letter));
    const auto equal_rules =
        std::ranges::count(entries_, rule.text, [](const Entry& entry) { return entry.rule.text; });
    entries_.push_back({.id = ++last_id_,
                        .rule = rule,
                        .salt = salt.add(seed_).add(static_cast<std::uint64_t>(equal_rules)).hash()});
  }
  summarise_rules();
  return first_id;
}

bool RuleSet::remove(std::uint32_t id) {
  const bool was_there = std::erase_if(entries_, [&](const Entry& entry) { return entry.id == id; }) > 0;
  if (entries_.empty()) clear();
  summarise_rules();
  return was_there;
}

void RuleSet::clear() {
  entries_.clear();
  leaving_ = arriving_ = executed_ = {};
  summarise_rules();
}

void RuleSet::rename_device(const std::string& from, const std::string& to) {
  for (Entry& entry : entries_) {
    if (entry.rule.device == from) entry.rule.device = to;
    if (entry.rule.peer_device == from) entry.rule.peer_device = to;
  }
}

void RuleSet::note_new_qp(const std::string& device, wire::Qpn qpn) {
  numberings_.try_emplace(device, Numbering{.origin = wire::Qpn{raw(qpn) - 1}}).first->second.newest = qpn;
}

Endpoint RuleSet::ranked(Endpoint endpoint) const {
  const auto numbering = numberings_.find(endpoint.device);
  const std::uint32_t qpn = raw(endpoint.qpn);
  if (numbering != numberings_.end() && qpn >= abi::kFirstQpNumber && qpn < abi::kQpNumberLimit)
    endpoint.qp_rank = (qpn + abi::kMaxQps - raw(numbering->second.origin)) % abi::kMaxQps;
  return endpoint;
}

Endpoint RuleSet::other_end(const PacketAtPort& at) const {
  const wire::Route& route = at.packet.route;
  Endpoint there = locate_(at.direction == Direction::kOut ? route.destination : route.source);
  there.qpn = at.remote_qpn;
  return ranked(there);
}

// Between two ports of this daemon, a rule that matches at both ends has its one try at the sender.
template <typename HadTry>
void RuleSet::select_rules(FlowAtPort& at, const Endpoint& there, HadTry had_try) {
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (rule.acts_on_packets() && !rule.forces_nak() && rule.selects(at.direction, at.here, there) &&
        (at.direction == Direction::kOut || !had_try(rule)))
      at.rules.push_back(&entry);
  }
}

RuleSet::FlowAtPort RuleSet::flow_of(const PacketAtPort& at) {
  const Endpoint here = ranked(at.here);
  const Endpoint there = other_end(at);
  FlowAtPort found{.direction = at.direction,
                   .here = here,
                   .flow = at.direction == Direction::kOut
                               ? &leaving_.flow_of(at.packet, here, there, at.first_psn)
                               : &arriving_.flow_of(at.packet, there, here, at.first_psn)};
  select_rules(found, there, [&](const FaultRule& rule) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument): it is the view from the other end.
    return !there.device.empty() && rule.selects(Direction::kOut, there, here);
  });
  return found;
}

Impairment RuleSet::judge(const FlowAtPort& at, const wire::Packet& packet, std::size_t frame_size,
                          Time now) {
  at.flow->note(packet.psn());
  return try_rules(at, frame_size, now, [&](const FaultRule& rule) { return rule.selects(packet); });
}

Impairment RuleSet::judge(const RawFrameAtPort& at, std::size_t frame_size, Time now) {
  const Endpoint here = ranked(at.here);
  Endpoint there = at.remote_address != wire::IpAddress{} ? locate_(at.remote_address) : Endpoint{};
  if (there.device.empty()) there.port = here.port;
  FlowAtPort found{.direction = at.direction,
                   .here = here,
                   .flow = at.direction == Direction::kOut ? &leaving_.flow_of({}, here, there, {})
                                                           : &arriving_.flow_of({}, there, here, {})};
  select_rules(found, there, [&](const FaultRule& rule) {
    // The sender could not tell which QP would get the frame.
    const Endpoint& sender = there;
    Endpoint receiver = here;
    receiver.qpn = {};
    return (at.is_on_switch || !sender.device.empty()) && rule.selects(Direction::kOut, sender, receiver);
  });
  found.flow->note_next();
  return try_rules(found, frame_size, now, [](const FaultRule& rule) { return rule.selects_raw_frames(); });
}

std::optional<transport::RejectionCause> RuleSet::judge_request(const PacketAtPort& at) {
  const auto planned = std::ranges::find_if(planned_naks_, [&](const PlannedNak& each) {
    return each.address == at.here.address && each.qpn == at.here.qpn && each.psn == at.packet.psn();
  });
  if (planned != planned_naks_.end()) {
    const transport::RejectionCause cause = planned->cause;
    planned_naks_.erase(planned);
    return cause;
  }

  const Endpoint there = other_end(at);
  FlowTable::Flow& flow = executed_.flow_of(at.packet, there, ranked(at.here), at.first_psn);
  flow.note(at.packet.psn());
  for (Entry& entry : entries_) {
    if (entry.rule.forces_nak() && entry.rule.selects(Direction::kIn, at.here, there) &&
        entry.rule.selects(at.packet) && is_hit(entry, flow.identity()))
      return entry.rule.action == Action::kRnrNak ? transport::RejectionCause::kNoReceive
                                                  : transport::RejectionCause::kForcedAccessError;
  }
  return std::nullopt;
}

std::optional<abi::WcStatus> RuleSet::judge_wqe(const transport::TakenWqe& wqe) {
  constexpr std::size_t kMostPlanned = 1024;
  const transport::LocalPort& port = wqe.path.port();
  const wire::IpAddress& peer = wqe.path.route().destination;
  const auto is_for_peer = [&](const PlannedNak& each) {
    return each.address == peer && each.qpn == wqe.path.dest_qp();
  };
  // An earlier connection to that QP may have ended before its request arrived.
  if (wqe.is_first) std::erase_if(planned_naks_, is_for_peer);
  // The QP is about to fail, and will flush this WQE.
  if (std::ranges::any_of(planned_naks_, is_for_peer)) return std::nullopt;

  const Endpoint here = ranked({.device = port.device_name, .port = port.number, .qpn = wqe.qpn});
  wire::Hasher qp;
  for (const char letter : here.device) qp.add(static_cast<unsigned char>(letter));
  const std::uint64_t flow = qp.add(here.qp_rank.value_or(0)).hash();
  for (Entry& entry : entries_) {
    if (!entry.rule.selects(wqe, here) || !is_hit(entry, {.flow = flow, .packet = draw(flow, wqe.index, 0)}))
      continue;
    if (!is_remote_error(entry.rule.status) || !wqe.psn || locate_(peer).device.empty())
      return entry.rule.status;
    if (planned_naks_.size() == kMostPlanned) planned_naks_.pop_front();
    planned_naks_.push_back({peer, wqe.path.dest_qp(), *wqe.psn, nak_for(entry.rule.status)});
    break;
  }
  return std::nullopt;
}

const RuleSet::Entry* RuleSet::judge_call(const abi::JudgeCall& call, std::string_view device) {
  for (Entry& entry : entries_) {
    if (entry.rule.selects(call, device) && is_hit(entry, {.packet = entry.matches})) return &entry;
  }
  return nullptr;
}

}  // namespace rocemu::fabric
