#include "tests/simulator/link.hpp"

#include "tests/support/host.hpp"

namespace rocemu::test {

using namespace std::chrono_literals;

Link::Link(Dice& dice) : dice_{dice} {
  const auto rate = [&] { return dice.one_of({0U, 0U, 1U, 3U, 8U}); };
  rates_ = {.drop = rate(), .duplicate = rate(), .reorder = rate(), .delay = rate(), .corrupt = rate()};
}

void Link::send(Frame frame, Time now) {
  wire::Packet packet;
  insist(!wire::parse(frame, packet) && packet.has_good_icrc(), "a device sends only well-formed frames");
  auto& queue = in_flight_.at(Host::network().egress_port(frame).value());
  unsigned& mishaps =
      mishaps_[{packet.headers.bth.dest_qp, packet.opcode().is_response(), packet.psn().raw()}];
  const auto happens = [&](std::uint32_t rate) {
    const bool does = mishaps < 2 && dice_.percent(rate);
    if (does) ++mishaps;
    return does;
  };

  if (happens(rates_.drop)) return;
  Time arrival = now + 5us;
  if (happens(rates_.reorder)) arrival += 1us * dice_.between(1, 20);
  // Long enough, at times, to outlast an ACK timeout.
  if (happens(rates_.delay)) arrival += 1us * dice_.between(20, 6000);
  if (happens(rates_.duplicate)) queue.emplace(arrival + (1us * dice_.one_of({0U, 3U, 50U, 3000U})), frame);
  if (happens(rates_.corrupt)) frame[dice_.word() % frame.size()] ^= std::byte{1} << dice_.between(0, 7);
  queue.emplace(arrival, std::move(frame));
}

std::vector<Link::Frame> Link::take_arrivals(std::size_t station, Time now, std::size_t limit) {
  auto& queue = in_flight_.at(station);
  std::vector<Frame> frames;
  while (frames.size() < limit && !queue.empty() && queue.begin()->first <= now) {
    frames.push_back(std::move(queue.extract(queue.begin()).mapped()));
  }
  return frames;
}

Time Link::next_arrival() const {
  Time earliest = kNever;
  for (const auto& queue : in_flight_) {
    if (!queue.empty()) earliest = std::min(earliest, queue.begin()->first);
  }
  return earliest;
}

}  // namespace rocemu::test
