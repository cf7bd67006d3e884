// The part of RDS that outlives a connection: fragments, sequence numbers, acknowledgements and resending.
// It does no I/O.
#pragma once

#include <deque>

#include "tools/rds/wire_format.hpp"

namespace rocemu::clients::rds {

struct Ports {
  std::uint16_t local = 0;
  std::uint16_t remote = 0;
};

struct Fragment {
  Header header;
  /// Valid until the sequencer is next used.
  Bytes payload;
  bool ends_message = true;
};

struct SequencerCounts {
  std::uint64_t retransmitted = 0;
  std::uint64_t duplicates_dropped = 0;
  /// Datagrams for a port other than ours, which are acknowledged and dropped.
  std::uint64_t for_other_ports = 0;
  std::uint64_t congestion_maps = 0;
};

class Sequencer {
 public:
  explicit Sequencer(Ports ports) : ports_{ports} { restart(); }

  bool has_room() const;
  /// `is_last` asks for an acknowledgement at once.
  void queue(std::vector<std::byte> datagram, bool is_last);
  std::optional<Fragment> next_fragment();

  /// Returns a datagram that is now whole and new, valid until the next call. Throws on what RDS never sends.
  std::optional<Bytes> receive(Bytes fragment);
  void take_ack(std::uint64_t ack);
  /// Makes the next header acknowledge all that has ever arrived, even if there is nothing else to send.
  void acknowledge_all();

  /// Forgets half-sent and half-received datagrams, and goes back to the first that is unacknowledged.
  void restart();

  std::uint64_t acknowledged() const { return acknowledged_; }
  bool is_all_acknowledged() const { return unacknowledged_.empty(); }
  std::uint64_t last_received() const { return last_received_; }
  const SequencerCounts& counts() const { return counts_; }

 private:
  struct Queued {
    std::vector<std::byte> bytes;
    bool wants_ack;
  };

  bool start_next_datagram();
  std::optional<Bytes> deliver(const Header& header);

  Ports ports_;
  SequencerCounts counts_;

  /// Starts with sequence number `acknowledged_ + 1`.
  std::deque<Queued> unacknowledged_;
  std::uint64_t acknowledged_ = 0;
  /// The last datagram begun on this connection, and on any.
  std::uint64_t begun_ = 0;
  std::uint64_t ever_begun_ = 0;
  /// The message that is being sent. It is a copy, because a resent datagram can be acknowledged half-way.
  std::optional<Header> outgoing_;
  std::vector<std::byte> outgoing_bytes_;
  std::size_t outgoing_offset_ = 0;

  std::optional<Header> incoming_;
  std::vector<std::byte> incoming_bytes_;
  std::uint64_t last_received_ = 0;
  /// The acknowledgement that we send starts again with each connection. Linux frees what it has resent only
  /// on an acknowledgement that is higher than the one before, so one that came ahead of the resending would
  /// leave its send buffer full.
  std::uint64_t ack_ = 0;
  bool owes_ack_ = false;
};

}  // namespace rocemu::clients::rds
