#include "emulator/daemon/netdev/simulator_link.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "wire/frame_draft.hpp"

namespace rocemu::netdev {
namespace {

constexpr std::size_t kMessageHeaderSize = 4;
constexpr std::size_t kStepSize = 12;
/// A device can send at most this many frames ahead of the simulator, so a slow design pushes back.
constexpr std::size_t kMostDeparting = 64;
constexpr std::size_t kMostArriving = 4096;
/// About 146 years, which leaves room to add any timeout.
constexpr std::uint64_t kLatestTime = std::uint64_t{1} << 62U;

}  // namespace

SimulatorLink::SimulatorLink(const wire::MacAddress& mac)
    : state_{.mac = mac, .mtu = wire::kMaxMtu + wire::kLongestHeaders, .is_up = true},
      storage_(kMostDeparting * wire::kMaxFrameSize) {}

void SimulatorLink::refuse(std::string_view fault) const {
  throw std::runtime_error{
      fmt::format("the simulator has broken the framing: its message {} {}", messages_ + 1, fault)};
}

void SimulatorLink::feed(Bytes bytes) {
  input_.insert(input_.end(), bytes.begin(), bytes.end());
  wire::Reader in{input_};
  while (in.rest().size() >= kMessageHeaderSize) {
    if (is_stepping_ || !output_.empty()) refuse("came before the answer to its last STEP");
    wire::Reader message = in;
    const auto number = message.read<std::uint16_t>();
    const auto size = message.read<std::uint16_t>();
    const MessageKind kind{number};
    if (kind != MessageKind::kFrame && kind != MessageKind::kStep)
      refuse(fmt::format("has the kind {}, and not 1 for FRAME or 2 for STEP, in big-endian order", number));
    if (kind == MessageKind::kStep && size != kStepSize)
      refuse(fmt::format("is a STEP of {} bytes, and not {}", size, kStepSize));
    if (message.rest().size() < size) break;
    const Bytes body = message.take(size);
    if (kind == MessageKind::kStep)
      begin_step(body);
    else if (announced_.size() + arrived_.size() < kMostArriving)
      announced_.emplace_back(body.begin(), body.end());
    else
      ++losses_.missed;
    ++messages_;
    in = message;
  }
  input_.erase(input_.begin(), input_.end() - std::ssize(in.rest()));
}

void SimulatorLink::check_end() const {
  if (!input_.empty()) refuse("is cut short");
}

void SimulatorLink::begin_step(Bytes body) {
  wire::Reader in{body};
  const auto time = in.read<std::uint64_t>();
  if (time > kLatestTime) refuse(fmt::format("has the time {} ns, which is above 2^62", time));
  if (Time{time} < now_) refuse(fmt::format("turns the time back from {} ns to {} ns", now_.count(), time));
  now_ = Time{time};
  room_ = in.read<std::uint32_t>();
  is_stepping_ = true;
  std::ranges::move(std::exchange(announced_, {}), std::back_inserter(arrived_));
}

void SimulatorLink::put(MessageKind kind, Bytes body) {
  std::array<std::byte, kMessageHeaderSize> header{};
  wire::Writer out{header};
  out.write<2>(static_cast<std::uint16_t>(kind));
  out.write<2>(body.size());
  output_.insert(output_.end(), header.begin(), header.end());
  output_.insert(output_.end(), body.begin(), body.end());
}

void SimulatorLink::end_step(Time wake) {
  if (std::exchange(wants_reset_, false)) put(MessageKind::kReset, {});
  for (; room_ > 0 && !departing_.empty(); --room_, departing_.pop_front())
    put(MessageKind::kFrame, departing_.front());
  std::array<std::byte, sizeof(std::uint64_t)> body{};
  const Time latest{kLatestTime};
  wire::Writer{body}.write<8>(
      static_cast<std::uint64_t>((departing_.empty() ? std::clamp(wake, now_, latest) : now_).count()));
  put(MessageKind::kWake, body);
  is_stepping_ = false;
}

void SimulatorLink::take_output(std::size_t count) {
  output_.erase(output_.begin(), output_.begin() + static_cast<std::ptrdiff_t>(count));
}

void SimulatorLink::request_reset() {
  wants_reset_ = true;
  departing_.clear();
}

std::span<const Bytes> SimulatorLink::receive() {
  constexpr std::size_t kBurst = 32;
  in_use_.clear();
  for (; in_use_.size() < kBurst && !arrived_.empty(); arrived_.pop_front())
    in_use_.push_back(std::move(arrived_.front()));
  received_.assign(in_use_.begin(), in_use_.end());
  return received_;
}

std::span<MutableBytes> SimulatorLink::transmit_buffers() {
  // Between steps the time is stale. A request that was sent then would have used up part of its ACK timeout
  // before it left.
  if (!is_stepping_) return {};
  buffers_.clear();
  for (std::size_t index = departing_.size(); index < kMostDeparting; ++index)
    buffers_.push_back(MutableBytes{storage_}.subspan(index * wire::kMaxFrameSize, wire::kMaxFrameSize));
  return buffers_;
}

void SimulatorLink::transmit(std::span<const MutableBytes> frames) {
  for (const MutableBytes frame : frames) {
    if (!frame.empty()) departing_.emplace_back(frame.begin(), frame.end());
  }
}

}  // namespace rocemu::netdev
