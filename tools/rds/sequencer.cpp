#include "tools/rds/sequencer.hpp"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace rocemu::clients::rds {
namespace {

constexpr std::size_t kWindow = 128;
// Well below the window, so that a one-way stream never stalls.
constexpr std::uint64_t kAckInterval = 16;

bool is_same_datagram(const Header& first, const Header& later) {
  return first.sequence == later.sequence && first.length == later.length &&
         first.source_port == later.source_port && first.destination_port == later.destination_port;
}

}  // namespace

bool Sequencer::has_room() const { return unacknowledged_.size() < kWindow; }

void Sequencer::queue(std::vector<std::byte> datagram, bool is_last) {
  const bool wants_ack = is_last || (acknowledged_ + unacknowledged_.size()) % kAckInterval == 0;
  unacknowledged_.push_back({std::move(datagram), wants_ack});
}

void Sequencer::acknowledge_all() {
  ack_ = last_received_;
  owes_ack_ = true;
}

void Sequencer::restart() {
  begun_ = 0;
  ack_ = 0;
  incoming_.reset();
  // As in Linux, a connection opens with the map of congested ports. Ours never is.
  outgoing_ = Header{.length = kCongestionMapSize, .flags = kCongestionMap};
  outgoing_bytes_.assign(kCongestionMapSize, std::byte{});
  outgoing_offset_ = 0;
}

bool Sequencer::start_next_datagram() {
  const std::uint64_t sequence = std::max(begun_, acknowledged_) + 1;
  if (sequence > acknowledged_ + unacknowledged_.size()) return false;
  const Queued& queued = unacknowledged_[sequence - acknowledged_ - 1];
  std::uint8_t flags = queued.wants_ack ? kAckRequired : 0;
  if (sequence <= ever_begun_) {
    flags = kRetransmitted | kAckRequired;
    ++counts_.retransmitted;
  }
  begun_ = sequence;
  ever_begun_ = std::max(ever_begun_, sequence);
  outgoing_ = Header{.sequence = sequence,
                     .length = static_cast<std::uint32_t>(queued.bytes.size()),
                     .source_port = ports_.local,
                     .destination_port = ports_.remote,
                     .flags = flags};
  outgoing_bytes_ = queued.bytes;
  outgoing_offset_ = 0;
  return true;
}

std::optional<Fragment> Sequencer::next_fragment() {
  if (!outgoing_ && !start_next_datagram() && !owes_ack_) return std::nullopt;
  Fragment fragment;
  if (outgoing_) {
    const Bytes rest = Bytes{outgoing_bytes_}.subspan(outgoing_offset_);
    fragment = {*outgoing_, rest.first(std::min(rest.size(), kFragmentSize)), rest.size() <= kFragmentSize};
    outgoing_offset_ += fragment.payload.size();
    if (fragment.ends_message) outgoing_.reset();
  }
  fragment.header.ack = ack_;
  owes_ack_ = false;
  return fragment;
}

void Sequencer::take_ack(std::uint64_t ack) {
  if (ack > ever_begun_) {
    throw std::runtime_error{
        fmt::format("the peer acknowledged datagram {}, but only {} were sent", ack, ever_begun_)};
  }
  for (; acknowledged_ < ack; ++acknowledged_) unacknowledged_.pop_front();
}

std::optional<Bytes> Sequencer::receive(Bytes fragment) {
  const Header header = read_header(fragment);
  const Bytes payload = fragment.subspan(kHeaderSize);
  take_ack(header.ack);
  // An acknowledgement alone, which may come between the fragments of a datagram.
  if (header.source_port == 0 && header.destination_port == 0 && payload.empty()) return std::nullopt;

  const Header first = incoming_.value_or(header);
  if (!incoming_) incoming_bytes_.clear();
  if (header.length > kLargestDatagram) {
    throw std::runtime_error{
        fmt::format("the peer began a datagram of {} bytes, which is too long", header.length)};
  }
  if (!is_same_datagram(first, header) ||
      payload.size() != std::min(first.length - incoming_bytes_.size(), kFragmentSize)) {
    throw std::runtime_error{
        fmt::format("the peer sent a fragment that does not fit sequence number {}", first.sequence)};
  }
  incoming_bytes_.insert(incoming_bytes_.end(), payload.begin(), payload.end());
  if (incoming_bytes_.size() < first.length) {
    incoming_ = first;
    return std::nullopt;
  }
  incoming_.reset();
  return deliver(first);
}

std::optional<Bytes> Sequencer::deliver(const Header& header) {
  if (header.flags & kAckRequired) owes_ack_ = true;
  if (header.flags & kCongestionMap) {
    ++counts_.congestion_maps;
    return std::nullopt;
  }
  // Without the flag, an old number comes from a peer that has started afresh.
  if (header.sequence <= last_received_ && (header.flags & kRetransmitted)) {
    ++counts_.duplicates_dropped;
    ack_ = std::max(ack_, header.sequence);
    return std::nullopt;
  }
  ack_ = last_received_ = header.sequence;
  if (header.destination_port == ports_.local) return incoming_bytes_;
  ++counts_.for_other_ports;
  return std::nullopt;
}

}  // namespace rocemu::clients::rds
