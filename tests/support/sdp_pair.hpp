// Two SDP streams, joined by a model of an RC connection. The caller chooses the order of all steps.
#pragma once

#include <functional>

#include "tools/sdp/greeting.hpp"
#include "tools/sdp/stream.hpp"

namespace rocemu::test {

/// One stream, with its memory, its QP, and a program that writes and reads numbered bytes.
class SdpSide {
 public:
  using Message = std::vector<std::byte>;
  static constexpr std::uint32_t kRkey = 0x1234;

  explicit SdpSide(const clients::sdp::StreamSettings& settings, std::size_t bufs = 8,
                   std::size_t ring_size = 4096)
      : bufs_{bufs},
        receives_((bufs + 1) * settings.max_buffer_size),
        read_memory_(ring_size / 2),
        outgoing_(ring_size),
        stream{{receives_, read_memory_, outgoing_, kRkey}, settings} {
    post_receives();
  }

  std::size_t bufs() const { return bufs_; }

  /// It does not repeat within any buffer, so bytes that are out of order show.
  static std::byte byte_at(std::uint64_t offset) {
    return static_cast<std::byte>(((offset + 1) * 0x9E37'79B9'7F4A'7C15U) >> 56U);
  }

  /// Both return how many bytes they have moved.
  std::size_t write(std::size_t most) {
    const MutableBytes room = stream.room().first(std::min(most, stream.room().size()));
    for (std::byte& byte : room) byte = byte_at(written++);
    stream.push(room.size());
    return room.size();
  }
  std::size_t read(std::size_t most) {
    const Bytes bytes = stream.front().first(std::min(most, stream.front().size()));
    for (const std::byte byte : bytes) is_in_order &= byte == byte_at(delivered++);
    if (!bytes.empty()) stream.consume(bytes.size());
    return bytes.size();
  }

  void post(Time now) {
    post_receives();
    while (const auto read = stream.next_read()) reads.push_back(*read);
    while (const auto message = stream.next_message(now)) {
      message->write(sends.emplace_back(message->bsdh.length));
      ++sent_count;
    }
  }

  /// Returns false where a QP would fail, because the message finds no receive or too small a one.
  [[nodiscard]] bool receive(Bytes message, Time now) {
    if (posted_.empty() || posted_.front().size() < message.size()) return false;
    copy_bytes(message, posted_.front());
    posted_.pop_front();
    stream.on_received(static_cast<std::uint32_t>(message.size()), now);
    return true;
  }

  /// Carries out the oldest read. Returns false where a QP would fail, because the peer has no such memory.
  [[nodiscard]] bool read_from(const SdpSide& peer, Time now) {
    const clients::sdp::RdmaRead read = reads.front();
    reads.pop_front();
    const Bytes memory = peer.outgoing_;
    const std::uint64_t offset = read.address - reinterpret_cast<std::uintptr_t>(memory.data());
    if (read.rkey != kRkey || offset > memory.size() || read.into.size() > memory.size() - offset)
      return false;
    copy_bytes(memory.subspan(offset, read.into.size()), read.into);
    stream.on_read_completed(now);
    return true;
  }

 private:
  void post_receives() {
    while (const auto buffer = stream.next_receive()) posted_.push_back(*buffer);
  }

  std::size_t bufs_;
  std::vector<std::byte> receives_;
  std::vector<std::byte> read_memory_;
  std::vector<std::byte> outgoing_;
  std::deque<MutableBytes> posted_;

 public:
  clients::sdp::SdpStream stream;
  /// The work that is on its way.
  std::deque<Message> sends;
  std::deque<clients::sdp::RdmaRead> reads;
  std::uint64_t sent_count = 0;
  std::uint64_t written = 0;
  std::uint64_t delivered = 0;
  bool is_in_order = true;
};

/// A real QP would have failed.
struct SdpQpFailure : std::logic_error {
  using std::logic_error::logic_error;
};

class SdpPair {
 public:
  /// Gives a number below its argument.
  using Choose = std::function<std::uint32_t(std::size_t)>;

  /// Small buffers and few credits, so that every limit is met often. The second side may have as few as
  /// a greeting allows.
  explicit SdpPair(Choose choose) : choose_{std::move(choose)}, sides{make_side(4), make_side(3)} {
    using enum wire::SdpMid;
    const auto hello = sides[0].stream.greeting(kHello);
    const auto hello_ack = sides[1].stream.greeting(kHelloAck);
    sides[0].stream.start(clients::sdp::read_greeting(kHelloAck, hello_ack), now);
    sides[1].stream.start(clients::sdp::read_greeting(kHello, hello), now);
  }

  /// One step of one side.
  void step() {
    const std::size_t index = choose_(2);
    SdpSide& side = sides.at(index);
    switch (choose_(8)) {
      case 0: side.write(std::size_t{1} << choose_(13)); break;
      case 1: side.read(is_stalled.at(index) ? 0 : std::size_t{1} << choose_(13)); break;
      case 2:
      case 3: side.post(now); break;
      case 4:
      case 5: deliver_send(index); break;
      case 6: deliver_read(index); break;
      default: now += std::chrono::milliseconds{choose_(100)}; side.stream.expire(now);
    }
  }

  /// Runs until nothing is left to do, with the time standing still. Returns false if that never happens.
  [[nodiscard]] bool settle() {
    for (int round = 0; round < 100'000; ++round) {
      bool has_moved = false;
      for (std::size_t index = 0; index < sides.size(); ++index) {
        has_moved |= !is_stalled.at(index) && sides.at(index).read(SIZE_MAX) > 0;
        sides.at(index).post(now);
        has_moved |= deliver_send(index);
        has_moved |= deliver_read(index);
      }
      if (!has_moved) return true;
    }
    return false;
  }

 private:
  SdpSide make_side(std::size_t least_bufs) {
    const std::uint32_t buffer_size = 64U << choose_(3);
    return SdpSide{{.buffer_size = buffer_size,
                    .max_buffer_size = buffer_size << choose_(3),
                    .uses_zero_copy = choose_(4) != 3,
                    .zero_copy_threshold = 2U << choose_(10),
                    .cancel_after = std::chrono::milliseconds{10 << choose_(8)},
                    .answer_timeout = std::chrono::hours{1000}},
                   least_bufs + choose_(8),
                   std::size_t{256} << choose_(5)};
  }

  bool deliver_send(std::size_t index) {
    SdpSide& sender = sides.at(index);
    if (sender.sends.empty()) return false;
    if (!sides.at(1 - index).receive(sender.sends.front(), now))
      throw SdpQpFailure{"a message found no receive that holds it"};
    sender.sends.pop_front();
    sender.stream.on_send_completed();
    return true;
  }

  bool deliver_read(std::size_t index) {
    if (sides.at(index).reads.empty()) return false;
    if (!sides.at(index).read_from(sides.at(1 - index), now))
      throw SdpQpFailure{"a read left the peer's memory"};
    return true;
  }

  Choose choose_;

 public:
  Time now{};
  std::array<SdpSide, 2> sides;
  /// Whether each side's reader has stopped.
  std::array<bool, 2> is_stalled{};
};

}  // namespace rocemu::test
