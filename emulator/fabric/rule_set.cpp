#include "emulator/fabric/rule_set.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "emulator/abi/limits.hpp"
#include "wire/hasher.hpp"

namespace rocemu::fabric {
namespace {

/// Evenly spread, also for inputs that differ in one bit.
std::uint64_t draw(std::uint64_t salt, std::uint64_t packet, std::uint64_t purpose) {
  return wire::Hasher{}.add(salt).add(packet).add(purpose).add(0).hash();
}

double as_share(std::uint64_t random) { return static_cast<double>(random >> 11U) * 0x1p-53; }

/// For a packet that the rule selects.
bool is_hit(RuleSet::Entry& entry, Flows::Identity identity) {
  const Rule& rule = entry.rule;
  ++entry.matches;
  // How flows interleave depends on timing, so a burst that spread over several would not repeat.
  const std::uint64_t scope = rule.probability ? identity.flow : 0;
  if (const auto burst = entry.left_in_burst.find(scope); burst != entry.left_in_burst.end()) {
    if (--burst->second == 0) entry.left_in_burst.erase(burst);
  } else {
    const bool starts = rule.probability
                            ? as_share(draw(entry.salt, identity.packet, 0)) < *rule.probability
                            : (!rule.nth && !rule.burst) || entry.matches == rule.nth.value_or(1);
    if (!starts) return false;
    if (entry.left_in_burst.size() == Flows::kMostFlows) entry.left_in_burst.clear();
    if (const std::uint64_t left = rule.burst.value_or(1) - 1; left > 0)
      entry.left_in_burst.emplace(scope, left);
  }
  ++entry.hits;
  return true;
}

void pass_bottleneck(RuleSet::Entry& entry, const Passage& passage, Fate& fate) {
  Bottleneck& link =
      entry.bottlenecks
          .try_emplace({passage.here.device, passage.here.port, passage.direction}, entry.rule.rate)
          .first->second;
  if (const std::optional<Time> departure =
          link.enqueue(passage.frame_size * fate.copies, entry.rule.queue_bytes, fate.due)) {
    fate.due = *departure;
  } else {
    ++entry.overflows;
    fate.loss = Fate::Loss::kQueueFull;
  }
}

void apply(RuleSet::Entry& entry, const Passage& passage, std::uint64_t random, Fate& fate) {
  constexpr unsigned kMostCopies = 16;
  const Rule& rule = entry.rule;
  switch (rule.action) {
    case Action::kDrop: fate.loss = Fate::Loss::kDropped; break;
    case Action::kDuplicate: fate.copies = std::min(fate.copies + 1, kMostCopies); break;
    case Action::kReorder: fate.is_reordered = true; break;
    case Action::kCorrupt: fate.corruption = random; break;
    case Action::kMark: fate.is_marked = true; break;
    case Action::kDelay:
      fate.due +=
          std::max(rule.delay + std::chrono::round<Time>(rule.jitter * ((2 * as_share(random)) - 1)), Time{});
      break;
    case Action::kRate: pass_bottleneck(entry, passage, fate); break;
    default: break;
  }
}

}  // namespace

std::uint32_t RuleSet::add(std::span<const Rule> rules) {
  if (entries_.size() + rules.size() > kMostRules)
    throw std::invalid_argument{fmt::format("a daemon has at most {} rules", kMostRules)};
  if (entries_.empty()) {
    for (auto& [device, numbering] : numberings_) numbering.origin = numbering.newest;
  }
  const std::uint32_t first_id = last_id_ + 1;
  for (const Rule& rule : rules) {
    // From its text, so that other rules do not change its choices.
    wire::Hasher salt;
    for (const char letter : rule.text) salt.add(static_cast<unsigned char>(letter));
    const auto twins =
        std::ranges::count(entries_, rule.text, [](const Entry& entry) { return entry.rule.text; });
    entries_.push_back({.id = ++last_id_,
                        .rule = rule,
                        .salt = salt.add(seed_).add(static_cast<std::uint64_t>(twins)).hash()});
  }
  return first_id;
}

bool RuleSet::remove(std::uint32_t id) {
  const bool was_there = std::erase_if(entries_, [&](const Entry& entry) { return entry.id == id; }) > 0;
  if (entries_.empty()) clear();
  return was_there;
}

void RuleSet::clear() {
  entries_.clear();
  leaving_ = arriving_ = executed_ = {};
}

void RuleSet::note_new_qp(const std::string& device, wire::Qpn qpn) {
  numberings_.try_emplace(device, Numbering{.origin = wire::Qpn{raw(qpn) - 1}}).first->second.newest = qpn;
}

Station RuleSet::ranked(Station station) const {
  const auto numbering = numberings_.find(station.device);
  const std::uint32_t qpn = raw(station.qpn);
  if (numbering != numberings_.end() && qpn >= abi::kFirstQpNumber && qpn < abi::kQpNumberLimit)
    station.qp_rank = (qpn + abi::kMaxQps - raw(numbering->second.origin)) % abi::kMaxQps;
  return station;
}

Station RuleSet::other_end(const Passage& passage) const {
  const wire::Route& route = passage.packet.route;
  Station there = locate_(passage.direction == Direction::kOut ? route.destination : route.source);
  there.qpn = passage.remote_qpn;
  return ranked(std::move(there));
}

Fate RuleSet::judge(const Passage& passage, Time now) {
  const Station here = ranked(passage.here);
  const Station there = other_end(passage);
  const bool is_leaving = passage.direction == Direction::kOut;
  const Flows::Identity identity = is_leaving
                                       ? leaving_.identify(passage.packet, here, there, passage.first_psn)
                                       : arriving_.identify(passage.packet, there, here, passage.first_psn);
  Fate fate{.flow = identity.flow, .due = now};
  for (Entry& entry : entries_) {
    const Rule& rule = entry.rule;
    if (rule.forces_nak() || !rule.selects(passage.packet, passage.direction, here, there)) continue;
    // Between two ports of ours, a rule that fits both ends must not get two tries.
    // NOLINTNEXTLINE(readability-suspicious-call-argument): it is the view from the other end.
    if (!is_leaving && !there.device.empty() && rule.selects(passage.packet, Direction::kOut, there, here))
      continue;
    if (is_hit(entry, identity)) apply(entry, passage, draw(entry.salt, identity.packet, 1), fate);
    if (fate.loss != Fate::Loss::kNone) break;
  }
  return fate;
}

std::optional<Action> RuleSet::judge_request(const Passage& passage) {
  if (std::ranges::none_of(entries_, &Rule::forces_nak, &Entry::rule)) return std::nullopt;
  const Station there = other_end(passage);
  const Flows::Identity identity =
      executed_.identify(passage.packet, there, ranked(passage.here), passage.first_psn);
  for (Entry& entry : entries_) {
    if (entry.rule.forces_nak() && entry.rule.selects(passage.packet, Direction::kIn, passage.here, there) &&
        is_hit(entry, identity))
      return entry.rule.action;
  }
  return std::nullopt;
}

}  // namespace rocemu::fabric
