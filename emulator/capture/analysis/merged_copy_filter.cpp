#include "emulator/capture/analysis/merged_copy_filter.hpp"

#include <set>
#include <utility>

namespace rocemu::analysis {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxEntries = 1U << 18U;
constexpr std::size_t kPrefetchDistance = 8;
/// Identical packets, such as the NAKs of an RNR loop, make one bucket's chain long.
constexpr std::size_t kLongestSearch = 128;
/// So many packets may have been lost between the two places of capture.
constexpr std::size_t kLongestRunWithNoCopy = 64;

constexpr std::size_t kUsualSample = 64;
/// Fewer pairs than this can be retries, unless their headers show otherwise.
constexpr std::size_t kSmallestSample = 8;
/// The resolution of a pcap file's times, twice.
constexpr Time kRounding = 2us;
/// By how much the lag varies on a quiet link.
constexpr Time kJitter = 250us;

/// The two directions' lags differ by a round trip, and queues add to either.
Time tolerance_for(Time lag) { return std::min<Time>(std::chrono::abs(lag) / 4, 10ms) + 500us; }

}  // namespace

void MergedCopyFilter::add(const CapturedPacket& packet) {
  const wire::TransportHeaders& headers = packet.headers;
  const wire::Opcode opcode = packet.opcode();
  const auto pair = [](std::uint64_t high, std::uint32_t low) { return high << 32U | low; };
  const std::uint64_t source = Hasher{}.add(packet.route.source).hash();
  const std::uint64_t destination = Hasher{}.add(packet.route.destination).hash();
  Hasher hasher;
  hasher.add(source - (2 * destination)).add(pair(raw(headers.bth.dest_qp), raw(headers.deth.source_qp)));
  const std::uint64_t flow = hasher.hash();
  hasher.add(pair(headers.bth.psn.raw() << 8U | opcode.raw(), packet.payload_size << 16U | packet.ip_id))
      .add(pair(packet.stored_icrc, packet.computed_icrc))
      .add(pair(headers.aeth.msn << 8U | headers.aeth.syndrome.raw(), headers.reth.length));

  Role role = Role::kRequest;
  if (opcode.is_response()) {
    const bool is_ack = packet.syndrome().kind() == wire::SyndromeKind::kAck;
    role = is_ack && opcode.family() == wire::Family::kAcknowledge ? Role::kPlainAck : Role::kOtherResponse;
  }
  if (opcode.service() == wire::Service::kUc || opcode.service() == wire::Service::kUd)
    role = Role::kUnreliable;
  if (opcode.service() == wire::Service::kCnp) role = Role::kCnp;

  if (added_ + 1 == entries_.size() && entries_.size() < kMaxEntries) grow();
  at(++added_) = {
      .fingerprint = hasher.hash(),
      .time = packet.time,
      .hosts = static_cast<std::uint32_t>(source + destination),
      .flow = static_cast<std::uint16_t>(flow),
      .capture_point = static_cast<std::uint16_t>(packet.capture_point ^ packet.capture_point >> 16U),
      .ip_id = packet.ip_id,
      .role = role};
  // A bucket is seldom in the cache, so it is only used some packets later.
  __builtin_prefetch(&bucket_of(at(added_).fingerprint));
  if (last_linked() != 0) link(last_linked());
}

void MergedCopyFilter::finish() {
  for (Serial serial = last_linked() + 1; serial <= added_; ++serial) link(serial);
  is_finished_ = true;
}

MergedCopyFilter::Serial MergedCopyFilter::last_linked() const {
  return is_finished_ ? added_ : added_ - std::min<Serial>(added_, kPrefetchDistance);
}

void MergedCopyFilter::link(Serial serial) {
  Entry& entry = at(serial);
  Bucket& bucket = bucket_of(entry.fingerprint);
  const bool has_chain = bucket.newest != 0 && serial - bucket.newest < kMaxEntries;
  const std::uint64_t filter = has_chain ? std::uint64_t{bucket.filter} : 0;
  const auto bit = [&](unsigned shift) {
    return std::uint64_t{1} << ((entry.fingerprint >> shift) % Bucket::kFilterBits);
  };
  const std::uint64_t bits = bit(32) | bit(48);
  entry.previous = has_chain ? (serial - bucket.newest) % kMaxEntries : 0;
  entry.is_unique = (filter & bits) != bits ? 1 : 0;
  bucket = {.newest = serial & (~Serial{} >> Bucket::kFilterBits),
            .filter = (filter | bits) & ((1U << Bucket::kFilterBits) - 1)};
}

// The ring has not wrapped yet, so the entries keep their places.
void MergedCopyFilter::grow() {
  entries_.resize(std::min(8 * entries_.size(), kMaxEntries));
  buckets_.assign(entries_.size(), {});
  for (Serial serial = 1; serial <= last_linked(); ++serial) link(serial);
}

MergedCopyFilter::Serial MergedCopyFilter::before(Serial serial) const {
  const std::uint32_t distance = at(serial).previous;
  return distance != 0 && serial - distance + entries_.size() > added_ ? serial - distance : 0;
}

MergedCopyFilter::Serial MergedCopyFilter::find_identical(Serial from, Serial after,
                                                          std::uint64_t fingerprint, Time time,
                                                          Time tolerance) const {
  Serial nearest = 0;
  std::size_t steps = 0;
  for (Serial serial = from; serial > after && steps++ < kLongestSearch; serial = before(serial)) {
    const Entry& entry = at(serial);
    const Time error = std::chrono::abs(entry.time - time);
    if (entry.fingerprint != fingerprint || entry.state != State::kSingle || error > tolerance) continue;
    nearest = serial;
    tolerance = error;
  }
  return nearest;
}

MergedCopyFilter::Serial MergedCopyFilter::find_copy(Serial original, const Lag& lag) {
  const Entry& entry = at(original);
  return find_identical(bucket_of(entry.fingerprint).newest, original, entry.fingerprint,
                        entry.time + lag.time, lag.tolerance);
}

MergedCopyFilter::Identical MergedCopyFilter::identical_before(Serial packet) const {
  Identical identical;
  if (at(packet).is_unique) return identical;
  std::size_t steps = 0;
  for (Serial serial = before(packet);
       serial != 0 && identical.size() < Identical::static_capacity && steps++ < kLongestSearch;
       serial = before(serial)) {
    if (at(serial).fingerprint == at(packet).fingerprint) identical.push_back(serial);
  }
  return identical;
}

bool MergedCopyFilter::is_next_a_copy() {
  Entry& entry = at(++judged_);
  const Serial original = find_original(judged_);
  const auto known = lags_.empty() ? lags_.end() : lags_.find(entry.hosts);
  if (known == lags_.end()) return false;
  Lag& lag = known->second;
  if (original == 0) {
    if (lag.run_with_no_copy++ == 0) lag.run_began = entry.time;
    return false;
  }
  lag.run_with_no_copy = 0;
  if (at(original).state == State::kSingle) at(original).state = State::kCopied;
  entry.state = State::kCopy;
  return true;
}

// One of the two captures may end before the other.
bool MergedCopyFilter::Lag::has_lapsed(Time now) const {
  return run_with_no_copy > kLongestRunWithNoCopy && now - run_began > time + tolerance;
}

MergedCopyFilter::Serial MergedCopyFilter::find_original(Serial copy) {
  const Identical identical = identical_before(copy);
  if (identical.empty()) return 0;
  const Entry& entry = at(copy);
  if (const auto known = lags_.find(entry.hosts); known != lags_.end()) {
    const Lag& lag = known->second;
    if (lag.is_numbered && entry.ip_id != 0) return identical.front();
    const Serial original =
        find_identical(before(copy), 0, entry.fingerprint, entry.time - lag.time, lag.tolerance);
    if (original != 0 && !lag.has_lapsed(entry.time)) return original;
  }
  // A packet that keeps coming is being retried, and would only waste the search.
  const Serial oldest = identical.back();
  if (identical.size() == Identical::static_capacity || at(oldest).state != State::kSingle) return 0;
  const std::optional<Lag> lag = learn_lag(oldest, copy);
  if (!lag) return 0;
  lags_[entry.hosts] = *lag;
  return oldest;
}

std::optional<MergedCopyFilter::Lag> MergedCopyFilter::learn_lag(Serial original, Serial copy) {
  const Time time = at(copy).time - at(original).time;
  const std::uint32_t hosts = at(copy).hosts;
  const Lag exact{.time = time, .tolerance = kRounding};
  if (exact_lag_ && std::chrono::abs(time - *exact_lag_) <= kRounding && !lags_.contains(hosts)) return exact;

  Lag lag{.time = time, .tolerance = tolerance_for(time)};
  const Sample sample = take_sample(original, hosts, lag, kUsualSample);
  const std::size_t pairs = sample.pairs.size();
  if (sample.misses > pairs / 3) return std::nullopt;
  lag.is_numbered = is_numbered(sample);
  if (lag.is_numbered || is_from_two_places(sample)) return lag;

  // Among many hosts, one pair has too few packets to go by.
  if (keeps_irregular_timing(take_sample(original, hosts, exact, kLookahead)) ||
      keeps_irregular_timing(take_sample(original, std::nullopt, exact, kLookahead))) {
    exact_lag_ = time;
    return exact;
  }
  // A quicker repetition is left to `DuplicateFilter`.
  if (std::chrono::abs(time) <= 1ms || sample.periodic > pairs / 4 || !repeats_what_no_sender_would(sample))
    return std::nullopt;
  if (alternates_with_new_requests(copy)) return lag;
  // Otherwise a program may have done the same again on the same QPs, though hardly at just the same pace.
  const Sample close = take_sample(original, hosts, {.time = time, .tolerance = kJitter}, kLookahead);
  const bool keeps_pace = close.pairs.size() >= pairs && close.misses <= close.pairs.size() / 16;
  return keeps_pace && std::chrono::abs(time) < 1s ? std::optional{lag} : std::nullopt;
}

// Whether a flow goes on with new requests between those that come again.
bool MergedCopyFilter::alternates_with_new_requests(Serial copy) const {
  std::set<std::uint16_t> flows_gone_on;
  for (Serial serial = copy; serial <= std::min(last_linked(), copy + kLookahead); ++serial) {
    const Entry& entry = at(serial);
    if (entry.hosts != at(copy).hosts || (entry.role != Role::kRequest && entry.role != Role::kUnreliable))
      continue;
    if (identical_before(serial).empty()) {
      flows_gone_on.insert(entry.flow);
    } else if (flows_gone_on.contains(entry.flow)) {
      return true;
    }
  }
  return false;
}

MergedCopyFilter::Sample MergedCopyFilter::take_sample(Serial first, std::optional<std::uint32_t> hosts,
                                                       const Lag& lag, std::size_t most) {
  const std::size_t spare_misses = lag.tolerance == kRounding ? 0 : 2;
  const Time newest = at(last_linked()).time;
  Sample sample;
  for (Serial serial = first; serial <= std::min(last_linked(), first + kLookahead); ++serial) {
    const Entry& entry = at(serial);
    if ((hosts && entry.hosts != hosts) || entry.state != State::kSingle || entry.role == Role::kCnp)
      continue;
    if (const Serial copy = find_copy(serial, lag)) {
      if (find_copy(copy, lag) != 0) ++sample.periodic;
      sample.pairs.push_back({serial, copy});
      at(copy).state = State::kCopy;
    } else if (!is_finished_ && entry.time + lag.time + lag.tolerance >= newest) {
      sample.is_cut_short = true;
      break;
    } else {
      ++sample.misses;
    }
    if (sample.pairs.size() == most || sample.misses > spare_misses * (1 + (sample.pairs.size() / 6))) break;
  }
  // They were marked only so as not to be taken for originals.
  for (const CopyPair& pairs : sample.pairs) at(pairs.copy).state = State::kSingle;
  return sample;
}

// Soft-RoCE and most hardware give each IPv4 packet a new id, also when they send it again.
bool MergedCopyFilter::is_numbered(const Sample& sample) const {
  std::set<std::uint16_t> ids;
  for (const CopyPair& pairs : sample.pairs) {
    if (at(pairs.original).ip_id != 0) ids.insert(at(pairs.original).ip_id);
  }
  return ids.size() >= 2 && ids.size() > sample.pairs.size() / 2;
}

bool MergedCopyFilter::is_from_two_places(const Sample& sample) const {
  return sample.pairs.size() >= 2 && std::ranges::all_of(sample.pairs, [&](const CopyPair& pairs) {
           return at(pairs.original).capture_point != at(pairs.copy).capture_point;
         });
}

// UC and UD send nothing again, and a responder answers a duplicate with its latest ACK, never an older one.
bool MergedCopyFilter::repeats_what_no_sender_would(const Sample& sample) const {
  const auto is_never_repeated = [&](const CopyPair& pairs) {
    const Entry& entry = at(pairs.original);
    if (entry.role != Role::kPlainAck) return entry.role == Role::kUnreliable;
    return std::ranges::any_of(sample.pairs, [&](const CopyPair& later) {
      const Entry& other = at(later.original);
      return later.original > pairs.original && later.original < pairs.copy &&
             other.role == Role::kPlainAck && other.flow == entry.flow &&
             other.fingerprint != entry.fingerprint;
    });
  };
  return !sample.is_cut_short && sample.pairs.size() >= kSmallestSample &&
         std::ranges::count_if(sample.pairs, is_never_repeated) >= 2;
}

// Timers and peers do not repeat uneven pauses to the microsecond.
bool MergedCopyFilter::keeps_irregular_timing(const Sample& sample) const {
  if (sample.misses > 0 || sample.periodic > sample.pairs.size() / 4 || sample.pairs.size() < kSmallestSample)
    return false;
  std::set<Time> pauses;
  Time last = at(sample.pairs.front().original).time;
  bool has_others = false;
  for (const CopyPair& pairs : sample.pairs) {
    const Entry& entry = at(pairs.original);
    pauses.insert(entry.time - std::exchange(last, entry.time));
    has_others |= entry.role != Role::kRequest;
  }
  // A simulated requester does repeat them, but only for one window of requests.
  const bool is_whole_traffic = has_others || sample.pairs.size() >= kLookahead / 4;
  return is_whole_traffic && pauses.size() >= 4;
}

}  // namespace rocemu::analysis
