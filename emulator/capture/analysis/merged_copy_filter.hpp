// Finds the second copy of each packet in a file that was merged from captures at both ends of a link.
//
// The two clocks may differ by any amount, so one packet does not show whether it is a copy or a
// retransmission. The traffic between its two hosts does: in a merged file nearly all of it comes again after
// the same lag, including packets that no sender would repeat.
#pragma once

#include <boost/container/static_vector.hpp>
#include <unordered_map>

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

class MergedCopyFilter {
 public:
  /// The number of packets by which `add` must run ahead of `is_next_a_copy`.
  static constexpr std::size_t kLookahead = 2048;

  void add(const CapturedPacket& packet);
  /// No more packets will be added.
  void finish();
  /// Must be called once for each added packet, in the same order.
  bool is_next_a_copy();

 private:
  /// Counts the added packets from 1.
  using Serial = std::uint64_t;
  /// The latest few packets that are identical to one, from the newest.
  using Identical = boost::container::static_vector<Serial, 3>;

  enum class Role : std::uint8_t { kRequest, kPlainAck, kOtherResponse, kUnreliable, kCnp };
  enum class State : std::uint8_t { kSingle, kCopied, kCopy };

  struct Entry {
    std::uint64_t fingerprint = 0;
    Time time{};
    /// How far back the entry before it in the same bucket is, or zero.
    std::uint32_t previous : 31 = 0;
    /// No earlier entry can be identical, which saves walking the chain.
    std::uint32_t is_unique : 1 = 0;
    /// Hashes of the packet's two addresses in either order, of its flow, and of its capture point.
    std::uint32_t hosts = 0;
    std::uint16_t flow = 0;
    std::uint16_t capture_point = 0;
    std::uint16_t ip_id = 0;
    Role role{};
    State state{};
  };

  struct Bucket {
    static constexpr unsigned kFilterBits = 24;

    Serial newest : 64 - kFilterBits = 0;
    /// A Bloom filter of the fingerprints in its chain.
    std::uint64_t filter : kFilterBits = 0;
  };

  /// How the copies between two hosts follow their originals.
  struct Lag {
    Time time{};
    Time tolerance{};
    /// Each transmission gets a new IP ID, so any identical packet is a copy.
    bool is_numbered = false;
    /// The number of packets since the latest copy, and the time of the first of them.
    std::uint64_t run_with_no_copy = 0;
    Time run_began{};

    bool has_lapsed(Time now) const;
  };

  struct CopyPair {
    Serial original = 0;
    Serial copy = 0;
  };

  /// The result of testing a lag: which packets from some point on have a copy after that lag.
  struct Sample {
    std::vector<CopyPair> pairs;
    std::size_t misses = 0;
    /// The number of pairs that come a third time after the same lag, as retries do.
    std::size_t periodic = 0;
    /// The sample ends at a packet whose copy may be still to come.
    bool is_cut_short = false;
  };

  const Entry& at(Serial serial) const { return entries_[serial & (entries_.size() - 1)]; }
  Entry& at(Serial serial) { return entries_[serial & (entries_.size() - 1)]; }
  Bucket& bucket_of(std::uint64_t fingerprint) { return buckets_[fingerprint & (buckets_.size() - 1)]; }
  void link(Serial serial);
  /// The newest entry that can be found through its bucket.
  Serial last_linked() const;
  void grow();
  /// The entry before it in its bucket, or zero.
  Serial before(Serial serial) const;
  Identical identical_before(Serial packet) const;
  /// Searches from `from` back to just after `after`, for the unpaired identical entry that is nearest to
  /// `time`.
  Serial find_identical(Serial from, Serial after, std::uint64_t fingerprint, Time time,
                        Time tolerance) const;
  Serial find_copy(Serial original, const Lag& lag);
  /// The packet's original, or zero if it is no copy.
  Serial find_original(Serial copy);

  std::optional<Lag> learn_lag(Serial original, Serial copy);
  /// Samples up to `most` pairs, between two hosts or between any.
  Sample take_sample(Serial first, std::optional<std::uint32_t> hosts, const Lag& lag, std::size_t most);
  bool is_numbered(const Sample& sample) const;
  bool is_from_two_places(const Sample& sample) const;
  bool repeats_what_no_sender_would(const Sample& sample) const;
  bool alternates_with_new_requests(Serial copy) const;
  bool keeps_irregular_timing(const Sample& sample) const;

  /// A hash table: a ring that grows up to a limit, with a chain through each bucket.
  std::vector<Entry> entries_ = std::vector<Entry>(64);
  std::vector<Bucket> buckets_ = std::vector<Bucket>(64);
  Serial added_ = 0;
  Serial judged_ = 0;
  bool is_finished_ = false;
  /// By `Entry::hosts`.
  std::unordered_map<std::uint32_t, Lag> lags_;
  /// The latest lag that held to the microsecond. Other hosts are then likely to have it too.
  std::optional<Time> exact_lag_;
};

}  // namespace rocemu::analysis
