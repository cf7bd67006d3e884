#include "tests/simulator/link.hpp"

namespace rocemu::test {

using namespace std::chrono_literals;

Link::Link(SeededRandom& rng, std::initializer_list<std::uint32_t> rates, CapturePoint& capture)
    : rng_{rng}, capture_{capture} {
  const auto rate = [&] { return rng.one_of(rates); };
  rates_ = {.drop = rate(), .duplicate = rate(), .reorder = rate(), .delay = rate(), .corrupt = rate()};
}

// Bursts of every size, so that runs and acknowledgements are cut in every place.
void Link::serve(Host& host, std::size_t station, Time now) {
  for (const device::Port& port : host.device.ports())
    serve_port(host, station + (port.number == abi::kFirstPort ? 0 : 2), port.number, now);
}

void Link::serve_port(Host& host, std::size_t station, std::uint8_t port, Time now) {
  const std::vector<Frame> arrived = take_arrivals(station, now, rng_.between(1, 48));
  for (const Frame& frame : arrived) capture_.note_arrival(frame, station, now);
  host.receive(std::vector<Bytes>(arrived.begin(), arrived.end()), now, port);
  host.device.expire(now);
  if (!host.wants_to_transmit()) return;
  for (Frame& frame : host.transmit(now, rng_.one_of({0U, 1U, rng_.between(2, 31), 32U}), port))
    send(std::move(frame), now);
}

void Link::send(Frame frame, Time now) {
  wire::Packet packet;
  insist(!wire::parse(frame, packet) && packet.has_good_icrc(), "a device sends only well-formed frames");
  const std::size_t station = Host::network().port_with(wire::MacAddress::from_bytes(frame)).value();
  capture_.note_departure(frame, station, now);
  auto& queue = in_flight_.at(station);
  const wire::Qpn qpn = packet.headers.bth.dest_qp;
  wire::Mad mad;
  const bool is_mad = qpn == wire::kManagementQp;
  insist(!is_mad || !parse_mad(packet.payload, mad), "a device sends only well-formed MADs");
  unsigned& mishaps = is_mad ? impairments_[{qpn, mad.message.index(), mad.transaction}]
                             : impairments_[{qpn, packet.opcode().is_response(), packet.psn().raw()}];
  const auto happens = [&](std::uint32_t rate) {
    const bool does = mishaps < 2 && rng_.percent(rate);
    if (does) ++mishaps;
    return does;
  };

  if (happens(rates_.drop)) return;
  Time arrival = now + 5us;
  if (happens(rates_.reorder)) arrival += 1us * rng_.between(1, 20);
  // Long enough, at times, to outlast an ACK timeout.
  if (happens(rates_.delay)) arrival += 1us * rng_.between(20, 6000);
  // The copy of a MAD may outlast a retry, and so its connection's time-wait.
  const Time lag = rng_.one_of<Time>({0us, 3us, 50us, is_mad ? Time{7s} : 3ms});
  if (happens(rates_.duplicate)) queue.emplace(arrival + lag, frame);
  if (happens(rates_.corrupt)) frame[rng_.word() % frame.size()] ^= std::byte{1} << rng_.between(0, 7);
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
